{{- $name := include "podhold.name" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "podhold.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "podhold.labels" . | nindent 4 }}
rules:
  # Each daemon asks only for the pods of its own node.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # To confirm the node's name, when it has no pods.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  {{- if .Values.clusterDetails.enabled }}
  # The volume and the claim behind a staging mount that is held.
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [get]
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list]
  # Whether kubelet still reaches the API server.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
  # The webhooks that reject changes to pods because nothing answers for them.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [list]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  - apiGroups: [""]
    resources: [namespaces, services]
    verbs: [get]
  {{- end }}
  {{- if .Values.events.enabled }}
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  {{- end }}
  {{- if include "podhold.checksCallers" . }}
  # A Windows daemon is on its node's network, so it checks its callers' tokens.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "podhold.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
