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
  {{- include "berth.metadataWith" (list . .Values.serviceMonitor) | nindent 2 }}
spec:
  endpoints:
    - port: http
      {{- range $key, $value := pick .Values.serviceMonitor "interval" "scrapeTimeout" "relabelings" "metricRelabelings" }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "berth.metadataWith" (list . .Values.prometheusRule) | nindent 2 }}
spec:
  groups:
    - name: berth
      rules:
        {{- include "berth.rules" . | nindent 8 }}
{{- end }}
{{- if .Values.grafanaDashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "berth.metadataWith" (list . .Values.grafanaDashboard) | nindent 2 }}
data:
  berth.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
