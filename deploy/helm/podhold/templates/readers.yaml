{{- if .Values.api.enabled -}}
{{- $name := printf "%s-reader" (include "podhold.name" .) -}}
# What `kubectl podhold` needs, beside reading the pod that it is asked about.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "podhold.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
{{- if include "podhold.checksCallers" . }}
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [{{ $name }}]
    verbs: [create]
---
# It may do nothing. Its token only shows a Windows daemon that the caller has the role above.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "podhold.labels" . | nindent 4 }}
automountServiceAccountToken: false
{{- end }}
{{- if .Values.api.readers }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "podhold.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  {{- toYaml .Values.api.readers | nindent 2 }}
{{- end }}
{{- end }}
