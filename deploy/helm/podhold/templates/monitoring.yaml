{{- if .Values.metrics.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "podhold.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "podhold.labels" . | nindent 4 }}
    {{- range $key, $value := .Values.metrics.podMonitor.labels }}
    {{ $key }}: {{ $value | quote }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "podhold.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.metrics.podMonitor.interval }}
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node
{{- end }}
{{- if .Values.metrics.rules.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "podhold.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "podhold.labels" . | nindent 4 }}
    {{- range $key, $value := .Values.metrics.rules.labels }}
    {{ $key }}: {{ $value | quote }}
    {{- end }}
spec:
  {{- .Files.Get "files/rules.yaml" | nindent 2 }}
{{- end }}
