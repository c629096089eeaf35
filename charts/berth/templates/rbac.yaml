{{- $clouds := include "berth.clouds" . | fromYaml }}
{{- $acts := ne .Values.mode "monitor" }}
{{- $recovery := .Values.recovery | default dict }}
{{- $name := printf "%s:%s" .Release.Namespace (include "berth.fullname" .) }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" (include "berth.serviceAccount" .) "namespace" .Release.Namespace) }}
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
---
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods, persistentvolumeclaims, persistentvolumes, nodes], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes, csidrivers], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- if $acts }}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [delete]}
  {{- end }}
  {{- if and $acts $clouds }}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments, volumeattachments/status], verbs: [patch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [patch]}
  {{- end }}
  {{- if eq .Values.mode "controller" }}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [create]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  {{- end }}
  {{- if or (include "berth.taintsNodes" .) $recovery.keepRightToLiftTaints (include "berth.hasTaintsToLift" .) }}
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
  {{- end }}
  {{- if or $recovery.fastFailover $recovery.restartBrokenPods }}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  {{- end }}
  {{- if $recovery.fastFailover }}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $name }}}
subjects: {{ toJson $subjects }}

{{- /* Berth's own Lease is always in kube-system, so that two installs exclude each other. */}}
{{- $leases := dict "kube-system" (list (ternary "berth" "berth-monitor" $acts)) }}
{{- range $cloud, $lease := ternary $clouds dict $acts }}
{{- $namespace := (index $.Values $cloud).attacherLeaseNamespace | default $.Values.attacherLeaseNamespace }}
{{- $_ := set $leases $namespace (append (get $leases $namespace | default list) $lease) }}
{{- end }}
{{- range $namespace, $names := $leases }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ $namespace }}
  labels:
    {{- include "berth.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, update], resourceNames: {{ toJson $names }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ $namespace }}
  labels:
    {{- include "berth.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote $name }}}
subjects: {{ toJson $subjects }}
{{- end }}
{{- if $recovery.fastFailover }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}:node-leases
  namespace: kube-node-lease
  labels:
    {{- include "berth.labels" . | nindent 4 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}:node-leases
  namespace: kube-node-lease
  labels:
    {{- include "berth.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ print $name ":node-leases" | quote }}}
subjects: {{ toJson $subjects }}
{{- end }}
{{- with include "berth.azureDriverSecret" . }}
{{- $secret := splitList "/" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}:azure-config
  namespace: {{ first $secret | quote }}
  labels:
    {{- include "berth.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get], resourceNames: [{{ last $secret | quote }}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}:azure-config
  namespace: {{ first $secret | quote }}
  labels:
    {{- include "berth.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ print $name ":azure-config" | quote }}}
subjects: {{ toJson $subjects }}
{{- end }}
