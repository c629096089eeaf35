{{- /* An upgrade with --reuse-values may lack the value, and must keep its rights. */}}
{{- if ne (toString (.Values.rbac).create) "false" }}
{{- $clouds := include "berth.clouds" . | fromYaml }}
{{- $acts := ne .Values.mode "monitor" }}
{{- $recovery := .Values.recovery | default dict }}
{{- $name := printf "%s:%s" .Release.Namespace (include "berth.fullname" .) }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" (include "berth.serviceAccount" .) "namespace" .Release.Namespace) }}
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
{{- $own := ternary "berth" "berth-monitor" $acts }}
{{- $leases := dict "kube-system" (list $own (print $own "-history")) }}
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
{{- end }}
