{{- if .Values.metrics.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "podhold.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "podhold.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  podhold.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
