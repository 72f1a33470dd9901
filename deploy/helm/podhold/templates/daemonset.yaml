{{- $name := include "podhold.name" . }}
{{- $tag := .Values.image.tag | default .Chart.AppVersion | toString }}
{{- range $os := list "linux" "windows" }}
{{- $own := get $.Values $os }}
{{- $linux := eq $os "linux" }}
{{- if $own.enabled }}
{{- with $ }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}{{ if not $linux }}-windows{{ end }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "podhold.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "podhold.selector" . | nindent 6 }}
      app.kubernetes.io/component: {{ $os }}
  updateStrategy:
    {{- toYaml .Values.updateStrategy | nindent 4 }}
  template:
    metadata:
      labels:
        {{- include "podhold.labels" . | nindent 8 }}
        app.kubernetes.io/component: {{ $os }}
        {{- range $key, $value := .Values.podLabels }}
        {{ $key }}: {{ $value | quote }}
        {{- end }}
      annotations:
        kubectl.kubernetes.io/default-container: podhold
        {{- if .Values.api.enabled }}
        podhold/api-port: {{ .Values.api.port | quote }}
        {{- if not $linux }}
        podhold/api-reader: {{ $name }}-reader
        {{- end }}
        {{- end }}
        {{- if .Values.metrics.annotations }}
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ .Values.metrics.port | quote }}
        {{- end }}
        {{- range $key, $value := .Values.podAnnotations }}
        {{ $key }}: {{ $value | quote }}
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 15
      {{- if $linux }}
      # It reads kubelet's files through /proc. A mount of them would keep pods' volumes alive.
      hostPID: true
      {{- else }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      securityContext:
        windowsOptions:
          hostProcess: true
          runAsUserName: 'NT AUTHORITY\SYSTEM'
      {{- end }}
      nodeSelector:
        {{- mergeOverwrite (deepCopy $own.nodeSelector) (dict "kubernetes.io/os" $os) | toYaml | nindent 8 }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      {{- range $key := list "tolerations" "affinity" "imagePullSecrets" }}
      {{- with get $.Values $key }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: podhold
          {{- if $linux }}
          image: {{ printf "%s:%s" .Values.image.repository $tag | quote }}
          {{- else }}
          image: {{ printf "%s:%s" ($own.image.repository | default .Values.image.repository) ($own.image.tag | default (printf "%s-windows" $tag) | toString) | quote }}
          command: ['%CONTAINER_SANDBOX_MOUNT_POINT%\podhold.exe']
          {{- end }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - daemon
            - --listen=:{{ .Values.metrics.port }}
            {{- if .Values.api.enabled }}
            - --api-listen=127.0.0.1:{{ .Values.api.port }}
            {{- if not $linux }}
            - --api-reader=system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}-reader
            {{- end }}
            {{- end }}
            {{- if not $linux }}
            - {{ printf "--state-dir=%s" $own.stateDir | quote }}
            {{- end }}
            {{- if and $linux (ne .Values.trace "on-demand") }}
            - --trace={{ .Values.trace }}
            {{- end }}
            - --history-size={{ .Values.history.size }}
            - --log-level={{ .Values.logLevel | default "off" }}
            {{- if not .Values.events.enabled }}
            - --no-events
            {{- else if .Values.events.details }}
            - --event-details
            {{- end }}
            {{- range $own.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: PODHOLD_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: NODE_IP
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
            {{- with $own.kubeletRoot }}
            - {name: PODHOLD_KUBELET_ROOT, value: {{ quote . }}}
            {{- end }}
            {{- if .Values.otlp.endpoint }}
            - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ quote .Values.otlp.endpoint }}}
            - {name: OTEL_EXPORTER_OTLP_PROTOCOL, value: {{ quote .Values.otlp.protocol }}}
            {{- end }}
            {{- if .Values.apiServer.host }}
            - {name: KUBERNETES_SERVICE_HOST, value: {{ quote .Values.apiServer.host }}}
            - {name: KUBERNETES_SERVICE_PORT, value: {{ quote .Values.apiServer.port }}}
            {{- end }}
            {{- with $own.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ .Values.metrics.port }}}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 4
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml $own.resources | nindent 12 }}
          {{- if $linux }}
          securityContext:
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          {{- end }}
          {{- if or $linux $own.extraVolumeMounts }}
          volumeMounts:
            {{- if $linux }}
            - {name: state, mountPath: /var/lib/podhold}
            - {name: socket, mountPath: /run/podhold}
            {{- end }}
            {{- with $own.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
      {{- if or $linux $own.extraVolumes }}
      volumes:
        {{- if $linux }}
        - name: state
          hostPath: {path: {{ quote $own.stateDir }}, type: DirectoryOrCreate}
        - name: socket
          hostPath: {path: {{ quote $own.socketDir }}, type: DirectoryOrCreate}
        {{- end }}
        {{- with $own.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- end }}
{{- end }}
{{- end }}
{{- end }}
