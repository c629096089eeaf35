apiVersion: v1
kind: Pod
metadata:
  name: {{ include "berth.fullname" . }}-test
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
    {{- include "berth.podLabels" . | indent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  {{- include "berth.podSpec" . | nindent 2 }}
  restartPolicy: Never
  containers:
    - args:
        - check
        {{- include "berth.commonArgs" . | nindent 8 }}
        {{- range .Values.extraArgs }}
        {{- if regexMatch "^--(aws|azure|gce|cloud|kube)-.*=" . }}
        - {{ quote . }}
        {{- end }}
        {{- end }}
      {{- include "berth.container" . | nindent 6 }}
