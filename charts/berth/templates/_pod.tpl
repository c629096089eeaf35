{{/* What the controller's pod and the test's pod share, so that the test has the same identity. */}}

{{- define "berth.podLabels" -}}
{{- if and .Values.azure.enabled .Values.azure.workloadIdentity.clientId }}
azure.workload.identity/use: "true"
{{- end }}
{{- with .Values.podLabels }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "berth.podSpec" -}}
serviceAccountName: {{ include "berth.serviceAccount" . }}
securityContext: {{ toJson .Values.podSecurityContext }}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- if .Values.hostNetwork }}
hostNetwork: true
{{- end }}
{{- with .Values.dnsPolicy }}
dnsPolicy: {{ . }}
{{- end }}
{{- with .Values.hostAliases }}
hostAliases: {{ toJson . }}
{{- end }}
volumes:
  {{- if include "berth.hasAzureConfig" . }}
  - name: azure-config
    {{- if .Values.azure.configHostPath }}
    hostPath: {path: {{ quote .Values.azure.configHostPath }}, type: File}
    {{- else }}
    secret:
      secretName: {{ quote .Values.azure.configSecret.name }}
      items: [{key: {{ quote .Values.azure.configSecret.key }}, path: azure.json}]
    {{- end }}
  {{- end }}
  {{- if include "berth.hasGceCredentials" . }}
  - name: gce-credentials
    secret:
      secretName: {{ quote .Values.gce.credentialsSecret.name }}
      items: [{key: {{ quote .Values.gce.credentialsSecret.key }}, path: credentials.json}]
  {{- end }}
  {{- range .Values.extraVolumes }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "berth.container" -}}
name: berth
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
resources: {{ toJson .Values.resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
env:
  {{- if (.Values.recovery).powerOffUnresponsiveAfter }}
  - {name: BERTH_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
  {{- end }}
  {{- if include "berth.hasGceCredentials" . }}
  - {name: GOOGLE_APPLICATION_CREDENTIALS, value: /var/run/secrets/gce/credentials.json}
  {{- end }}
  {{- range .Values.extraEnv }}
  - {{ toJson . }}
  {{- end }}
{{- if and .Values.aws.enabled .Values.aws.existingSecret }}
envFrom:
  - secretRef: {name: {{ quote .Values.aws.existingSecret }}}
{{- end }}
volumeMounts:
  {{- if include "berth.hasAzureConfig" . }}
  - name: azure-config
    mountPath: /etc/berth{{ if .Values.azure.configHostPath }}/azure.json{{ end }}
    readOnly: true
  {{- end }}
  {{- if include "berth.hasGceCredentials" . }}
  - {name: gce-credentials, mountPath: /var/run/secrets/gce, readOnly: true}
  {{- end }}
  {{- range .Values.extraVolumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
