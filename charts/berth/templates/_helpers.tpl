{{- define "berth.fullname" -}}
{{- $usual := contains "berth" .Release.Name | ternary .Release.Name (print .Release.Name "-berth") -}}
{{ .Values.fullnameOverride | default $usual | trunc 58 | trimSuffix "-" }}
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

{{- define "berth.ownLabels" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The chart's own labels win over commonLabels, because objects are found by them. */}}
{{- define "berth.labels" -}}
{{ merge (include "berth.ownLabels" . | fromYaml) (.Values.commonLabels | default dict) | toYaml }}
{{- end }}

{{/* The metadata of an object that is named after the release. */}}
{{- define "berth.metadata" -}}
name: {{ include "berth.fullname" . }}
namespace: {{ .Release.Namespace }}
labels:
  {{- include "berth.labels" . | nindent 2 }}
{{- end }}

{{/* As berth.metadata, for a list of the root and the values with that object's own labels and annotations. */}}
{{- define "berth.metadataWith" -}}
{{- $metadata := include "berth.metadata" (first .) | fromYaml -}}
{{ mergeOverwrite $metadata (pick (last .) "labels" "annotations") | toYaml }}
{{- end }}

{{/*
The annotations of the release's Deployment in the cluster, as JSON. It is found by its labels,
since an upgrade that forgets fullnameOverride would look for another name.
*/}}
{{- define "berth.installed" -}}
{{- $found := dict }}
{{- range (lookup "apps/v1" "Deployment" .Release.Namespace "").items }}
{{- $labels := .metadata.labels | default dict }}
{{- if and (eq (get $labels "app.kubernetes.io/name") "berth") (eq (get $labels "app.kubernetes.io/instance") $.Release.Name) }}
{{- $found = .metadata.annotations | default dict }}
{{- end }}
{{- end }}
{{- toJson $found }}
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

{{/* Those of extraArgs that `check` takes too. A word that is not a flag goes with the flag before it. */}}
{{- define "berth.extraCheckArgs" -}}
{{- $taken := false }}
{{- range .Values.extraArgs }}
{{- if hasPrefix "-" . }}{{ $taken = regexMatch "^--(aws|azure|gce|cloud|kube)-" . }}{{ end }}
{{- if $taken }}
- {{ quote . }}
{{- end }}
{{- end }}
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
{{- get (include "berth.installed" . | fromJson) "berth/taints-nodes" }}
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
