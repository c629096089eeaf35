{{- $labels := include "berth.podLabels" (list . (include "berth.ownLabels" .)) -}}
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "berth.fullname" . }}-test
  namespace: {{ .Release.Namespace }}
  labels:
    {{- $labels | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  {{- include "berth.podSpec" . | nindent 2 }}
  restartPolicy: Never
  containers:
    - args:
        - check
        - --strict
        {{- include "berth.commonArgs" . | nindent 8 }}
        {{- include "berth.extraCheckArgs" . | indent 8 }}
      {{- include "berth.container" . | nindent 6 }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "berth.fullname" . }}-check-leaving
  namespace: {{ .Release.Namespace }}
  labels:
    {{- $labels | nindent 4 }}
  annotations:
    helm.sh/hook: pre-delete
    # A pod that failed stays, since its log says what the uninstall would leave behind.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  {{- include "berth.podSpec" . | nindent 2 }}
  restartPolicy: Never
  containers:
    - args:
        - check
        - --leaving
        {{- include "berth.commonArgs" . | nindent 8 }}
        {{- include "berth.extraCheckArgs" . | indent 8 }}
      {{- include "berth.container" . | nindent 6 }}
