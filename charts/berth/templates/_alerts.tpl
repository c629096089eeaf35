{{/* The rules of files/alerts.yaml, as the values change them. */}}
{{- define "berth.rules" -}}
{{- $values := .Values.prometheusRule }}
{{- $overrides := $values.overrides | default dict }}
{{- $unused := $overrides }}
{{- $rules := list }}
{{- range $rule := (first (.Files.Get "files/alerts.yaml" | fromYaml).groups).rules }}
  {{- $isEnabled := true }}
  {{- with $rule.alert }}
    {{- /* 0.1.0 had this path for its default, and --reuse-values keeps it. It is no link. */}}
    {{- if and $values.runbookUrl (ne $values.runbookUrl "docs/operations.md") }}
      {{- $_ := set $rule.annotations "runbook_url" (printf "%s#%s" $values.runbookUrl (lower .)) }}
    {{- end }}
    {{- $override := get $overrides . | default dict }}
    {{- $rule = mergeOverwrite $rule (deepCopy (dict "labels" ($values.alertLabels | default dict))) (omit $override "enabled") }}
    {{- /* A monitor takes no driver's lease. */}}
    {{- $isEnabled = dig "enabled" (or (ne $.Values.mode "monitor") (ne . "BerthDriverLeaseNotHeld")) $override }}
    {{- $unused = omit $unused . }}
  {{- end }}
  {{- if $isEnabled }}{{ $rules = append $rules $rule }}{{ end }}
{{- end }}
{{- range $name, $_ := $unused }}
  {{- fail (printf "prometheusRule.overrides names %s, and the chart has no such alert. Use a name from the runbook in docs/operations.md." $name) }}
{{- end }}
{{- toYaml $rules }}
{{- end }}
