{{- define "berth.fullname" -}}
{{ contains "berth" .Release.Name | ternary .Release.Name (print .Release.Name "-berth") | trunc 58 | trimSuffix "-" }}
{{- end }}

{{- define "berth.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (include "berth.fullname" .) }}
{{- end }}

{{- define "berth.httpPort" -}}
{{ .Values.httpPort | default 8080 }}
{{- end }}

{{- define "berth.selector" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: controller
{{- end }}

{{- define "berth.labels" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The metadata of an object that is named after the release. */}}
{{- define "berth.metadata" -}}
name: {{ include "berth.fullname" . }}
namespace: {{ .Release.Namespace }}
labels:
  {{- include "berth.labels" . | nindent 2 }}
{{- end }}

{{/* The enabled clouds, as YAML: each one's name, and the Lease of its driver's stock attacher. */}}
{{- define "berth.clouds" -}}
{{- range $cloud, $driver := include "berth.drivers" . | fromYaml }}
{{ $cloud }}: external-attacher-leader-{{ $driver | replace "." "-" }}
{{- end }}
{{- end }}

{{/* The enabled clouds, as YAML: each one's name, and its disk driver's. */}}
{{- define "berth.drivers" -}}
{{- range $cloud, $usual := dict "aws" "ebs.csi.aws.com" "azure" "disk.csi.azure.com" "gce" "pd.csi.storage.gke.io" }}
{{- with index $.Values $cloud }}
{{- if .enabled }}
{{ $cloud }}: {{ .driverName | default $usual | quote }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "berth.cloudNames" -}}
{{ include "berth.clouds" . | fromYaml | keys | sortAlpha | join "," }}
{{- end }}

{{/* Flags that `run` and `check` share. */}}
{{- define "berth.commonArgs" -}}
- --mode={{ .Values.mode }}
- --fence-nodes={{ .Values.fenceNodes }}
- --attacher-lease-namespace={{ .Values.attacherLeaseNamespace }}
{{- if .Values.gce.enabled }},{{ (include "berth.drivers" . | fromYaml).gce }}={{ .Values.gce.attacherLeaseNamespace }}{{ end }}
{{ include "berth.cloudArgs" . }}
{{- include "berth.recoveryArgs" . }}
{{- end }}

{{/* An upgrade with --reuse-values may lack all of `recovery`, or any part of it. */}}
{{- define "berth.recoveryArgs" -}}
{{- with .Values.recovery }}
{{- $flags := dict
  "fast-failover" .fastFailover
  "restart-broken-pods" .restartBrokenPods
  "power-off-unresponsive-after" .powerOffUnresponsiveAfter
  "power-off-node-selector" .powerOffNodeSelector
  "recovery-namespaces" (join "," .namespaces)
  "recovery-pod-selector" .podSelector }}
{{- range $flag, $value := $flags }}
{{- if $value }}
- {{ printf "--%s=%v" $flag $value | quote }}
{{- end }}
{{- end }}
{{- if and .powerOffUnresponsiveAfter (hasKey . "maxPoweredOffNodes") }}
- --max-powered-off-nodes={{ int .maxPoweredOffNodes }}
{{- end }}
{{- end }}
{{- end }}

{{- define "berth.taintsNodes" -}}
{{- if or .Values.fenceNodes (.Values.recovery).fastFailover (.Values.recovery).restartBrokenPods }}true{{ end }}
{{- end }}

{{/* Whether a node has one of Berth's marks, or may get one from a replica that is being replaced. */}}
{{- define "berth.hasTaintsToLift" -}}
{{- $installed := lookup "apps/v1" "Deployment" .Release.Namespace (include "berth.fullname" .) }}
{{- dig "metadata" "annotations" "berth/taints-nodes" "" $installed }}
{{- range (lookup "v1" "Node" "" "").items }}
{{- if dig "metadata" "annotations" "berth/recovery" "" . }}true{{ end }}
{{- range .spec.taints }}{{ if eq (toString .value) "berth" }}true{{ end }}{{ end }}
{{- end }}
{{- end }}

{{- define "berth.cloudArgs" -}}
- --cloud-provider={{ include "berth.cloudNames" . }}
{{- range $cloud, $driver := include "berth.drivers" . | fromYaml }}
{{- if (index $.Values $cloud).driverName }}
- --cloud-driver-name={{ $cloud }}={{ $driver }}
{{- end }}
{{- end }}
{{- if .Values.aws.enabled }}
- --aws-region={{ .Values.aws.region }}
{{- end }}
{{- if include "berth.hasAzureConfig" . }}
- --azure-config=/etc/berth/azure.json
{{- end }}
{{- with include "berth.azureDriverSecret" . }}
- --azure-config-secret={{ . }}
{{- end }}
{{- if and .Values.gce.enabled .Values.gce.project }}
- --gce-project={{ .Values.gce.project }}
{{- end }}
{{- end }}

{{- define "berth.hasGceCredentials" -}}
{{- if and .Values.gce.enabled .Values.gce.credentialsSecret.name }}true{{ end }}
{{- end }}

{{- define "berth.hasAzureConfig" -}}
{{- if and .Values.azure.enabled (or .Values.azure.configSecret.name .Values.azure.configHostPath) }}true{{ end }}
{{- end }}

{{- define "berth.azureDriverSecret" -}}
{{- if .Values.azure.enabled }}{{ .Values.azure.driverSecret | default "" }}{{ end }}
{{- end }}
