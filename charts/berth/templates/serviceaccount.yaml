{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- $annotations := deepCopy .Values.serviceAccount.annotations }}
  {{- $identities := dict
    "eks.amazonaws.com/role-arn" (and .Values.aws.enabled .Values.aws.roleArn)
    "azure.workload.identity/client-id" (and .Values.azure.enabled .Values.azure.workloadIdentity.clientId)
    "azure.workload.identity/tenant-id" (and .Values.azure.enabled .Values.azure.workloadIdentity.tenantId)
    "iam.gke.io/gcp-service-account" (and .Values.gce.enabled .Values.gce.workloadIdentity.serviceAccount) }}
  {{- range $key, $value := $identities }}
  {{- if $value }}{{ $_ := set $annotations $key $value }}{{ end }}
  {{- end }}
  name: {{ include "berth.serviceAccount" . }}
  namespace: {{ .Release.Namespace }}
  annotations: {{ toJson $annotations }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
{{- end }}
