{{/*
The pods in kube-system that run the stock attach/detach controller, with commas. This follows
controller/src/cluster/stock.rs, and a test holds the two to the same answers.
*/}}
{{- define "berth.stockControllers" -}}
{{- $running := list }}
{{- range (lookup "v1" "Pod" "kube-system" "").items }}
  {{- $isIgnored := has .metadata.name ($.Values.ignoreControllerManagerPods | default list) }}
  {{- if and (not $isIgnored) (include "berth.isControllerManager" .) (include "berth.attachesDisks" .) }}
    {{- $running = append $running .metadata.name }}
  {{- end }}
{{- end }}
{{- join ", " $running }}
{{- end }}

{{/* A name alone counts only for a static pod, since an exporter of its metrics may be named after it. */}}
{{- define "berth.isControllerManager" -}}
{{- $manager := "kube-controller-manager" }}
{{- $isStatic := true }}
{{- range .metadata.ownerReferences }}{{ if ne .kind "Node" }}{{ $isStatic = false }}{{ end }}{{ end }}
{{- if and $isStatic (hasPrefix $manager .metadata.name) }}true{{ end }}
{{- if has $manager (pick (.metadata.labels | default dict) "component" "k8s-app" | values) }}true{{ end }}
{{- range .spec.containers }}
  {{- if has $manager (list .name (.command | default (list "") | first | base)) }}true{{ end }}
{{- end }}
{{- end }}

{{/* Repeated flags add up, the first entry that names the controller decides, and otherwise `*` does. */}}
{{- define "berth.attachesDisks" -}}
{{- $arguments := list }}
{{- range .spec.containers }}
  {{- if ne .name "berth" }}{{ $arguments = concat $arguments (.command | default list) (.args | default list) }}{{ end }}
{{- end }}
{{- $entries := list }}
{{- $previous := "" }}
{{- /* An argument may be a whole command line for a shell. */}}
{{- range regexFindAll `[^\s="'\\]+` (join " " $arguments) -1 }}
  {{- if eq $previous "--controllers" }}{{ $entries = concat $entries (splitList "," .) }}{{ end }}
  {{- $previous = . }}
{{- end }}
{{- $isOn := or (not $entries) (has "*" $entries) }}
{{- range reverse $entries }}
  {{- if regexMatch "^-*(persistentvolume-attach-detach-controller|attachdetach)$" . }}{{ $isOn = not (hasPrefix "-" .) }}{{ end }}
{{- end }}
{{- if $isOn }}true{{ end }}
{{- end }}
