{{- $name := include "podhold.name" . }}
{{- if and .Values.admission.resourceQuota .Values.priorityClassName }}
---
# GKE admits a pod of a system priority class only where a quota covers that class.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "podhold.labels" . | nindent 4 }}
spec:
  # It is there to admit, not to limit.
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ quote .Values.priorityClassName }}]}
{{- end }}
{{- if .Values.admission.securityContextConstraints }}
---
# OpenShift admits a privileged pod only if its service account may use these constraints.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-scc
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "podhold.labels" . | nindent 4 }}
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [{{ quote .Values.admission.securityContextConstraints }}]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-scc
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "podhold.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-scc}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
