{{/* What the controller's pods and the hooks' pods share, so that a hook has the same identity. */}}

{{/* For a list of the root and the labels that this kind of pod is found by. */}}
{{- define "berth.podLabels" -}}
{{- $values := (first .).Values }}
{{- $labels := last . | fromYaml }}
{{- if and $values.azure.enabled $values.azure.workloadIdentity.clientId }}
{{- $_ := set $labels "azure.workload.identity/use" "true" }}
{{- end }}
{{- merge $labels ($values.podLabels | default dict) ($values.commonLabels | default dict) | toYaml }}
{{- end }}

{{- define "berth.image" -}}
{{- with .Values.image }}
{{- if .digest }}{{ .repository }}{{ with .tag }}:{{ . }}{{ end }}@{{ .digest }}
{{- else }}{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}
{{- end }}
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
image: {{ include "berth.image" . | quote }}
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
  {{- $extra := list }}
  {{- range .Values.extraEnv }}
  {{- $extra = append $extra .name }}
  - {{ toJson . }}
  {{- end }}
  {{- /* Server-side apply refuses a variable that is there twice. */}}
  {{- range $name, $field := dict "POD_NAME" "metadata.name" "POD_NAMESPACE" "metadata.namespace" }}
  {{- if not (has $name $extra) }}
  - {name: {{ $name }}, valueFrom: {fieldRef: {fieldPath: {{ $field }}}}}
  {{- end }}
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
