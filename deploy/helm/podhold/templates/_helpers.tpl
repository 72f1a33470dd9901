{{- define "podhold.name" -}}
{{- $name := contains "podhold" .Release.Name | ternary .Release.Name (printf "%s-podhold" .Release.Name) -}}
{{- $name | trunc 55 | trimSuffix "-" -}}
{{- end }}

{{/* The kubectl plugin finds a daemon by the first of these. */}}
{{- define "podhold.selector" -}}
app.kubernetes.io/name: podhold
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "podhold.labels" -}}
{{ include "podhold.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* Not empty if some daemon shares its node's network, and so checks its callers. */}}
{{- define "podhold.checksCallers" -}}
{{- if and .Values.api.enabled .Values.windows.enabled }}yes{{ end -}}
{{- end }}
