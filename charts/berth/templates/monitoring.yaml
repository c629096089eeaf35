apiVersion: v1
kind: Service
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  ports:
    - {name: http, port: {{ include "berth.httpPort" . }}, targetPort: http}
  selector:
    {{- include "berth.selector" . | nindent 4 }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
    {{- range $key, $value := .Values.serviceMonitor.labels }}
    {{ $key }}: {{ quote $value }}
    {{- end }}
spec:
  endpoints:
    - port: http
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
{{- $alerts := .Files.Get "files/alerts.yaml" | replace "docs/operations.md" .Values.prometheusRule.runbookUrl | fromYaml }}
{{- $rules := list }}
{{- range (first $alerts.groups).rules }}
{{- /* A monitor takes no driver's lease. */}}
{{- if or (ne $.Values.mode "monitor") (ne .alert "BerthDriverLeaseNotHeld") }}{{ $rules = append $rules . }}{{ end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
    {{- range $key, $value := .Values.prometheusRule.labels }}
    {{ $key }}: {{ quote $value }}
    {{- end }}
spec:
  groups:
    - name: berth
      rules:
        {{- toYaml $rules | nindent 8 }}
{{- end }}
{{- if .Values.grafanaDashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
    {{- range $key, $value := .Values.grafanaDashboard.labels }}
    {{ $key }}: {{ quote $value }}
    {{- end }}
data:
  berth.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
