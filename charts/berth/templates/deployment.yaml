apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
  annotations:
    berth/mode: {{ .Values.mode }}
    berth/clouds: {{ include "berth.cloudNames" . | quote }}
    {{- with include "berth.taintsNodes" . }}
    berth/taints-nodes: {{ quote . }}
    {{- end }}
    {{- with .Values.confirmLeavingMode }}
    berth/confirmed-leaving: {{ quote . }}
    {{- end }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if .Values.hostNetwork }}
    # Each replica takes a port of its node, so there may be no node for one more.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels:
      {{- include "berth.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "berth.podLabels" (list . (include "berth.selector" .)) | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "berth.podSpec" . | nindent 6 }}
      priorityClassName: {{ quote .Values.priorityClassName }}
      {{- if .Values.affinity }}
      affinity: {{ toJson .Values.affinity }}
      {{- else }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            {{- range $key, $weight := dict "kubernetes.io/hostname" 100 "topology.kubernetes.io/zone" 50 }}
            - weight: {{ $weight }}
              podAffinityTerm:
                topologyKey: {{ $key }}
                labelSelector:
                  matchLabels:
                    {{- include "berth.selector" $ | nindent 20 }}
            {{- end }}
      {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      {{- $replicas := dict "labelSelector" (dict "matchLabels" (include "berth.selector" $ | fromYaml)) }}
      topologySpreadConstraints:
        {{- range . }}
        - {{ if hasKey . "labelSelector" }}{{ toJson . }}{{ else }}{{ merge (deepCopy .) $replicas | toJson }}{{ end }}
        {{- end }}
      {{- end }}
      containers:
        - args:
            - run
            {{- include "berth.commonArgs" . | nindent 12 }}
            - --attach-detach-reconcile-sync-period={{ .Values.syncPeriod }}
            - --http-endpoint=:{{ include "berth.httpPort" . }}
            - --log-format={{ .Values.logFormat }}
            - --log-level={{ .Values.logLevel }}
            {{- if .Values.strictReadiness }}
            - --strict-readiness
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- include "berth.container" . | nindent 10 }}
          ports:
            - {name: http, containerPort: {{ include "berth.httpPort" . }}}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 15
            timeoutSeconds: 11
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "berth.selector" . | nindent 6 }}
{{- end }}
{{- if and .Values.priorityQuota (hasPrefix "system-" .Values.priorityClassName) (ne .Release.Namespace "kube-system") }}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
spec:
  # It is there to admit the class, not to limit it: other pods in the namespace count too.
  hard: {pods: "1000"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName }}]}
{{- end }}
