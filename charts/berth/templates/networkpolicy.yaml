{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "berth.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: http}]
      from: {{ toJson .Values.networkPolicy.metricsFrom }}
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
        {{- range .Values.networkPolicy.egressPorts }}
        - {port: {{ . }}}
        {{- end }}
    {{- $aws := .Values.aws }}
    {{- if and $aws.enabled $aws.podIdentity }}
    # The EKS Pod Identity agent.
    - to: [{ipBlock: {cidr: 169.254.170.23/32}}]
      ports: [{port: 80}]
    {{- end }}
    {{- $instanceProfile := and $aws.enabled (not (or $aws.roleArn $aws.podIdentity $aws.existingSecret)) }}
    {{- if or $instanceProfile (and .Values.azure.enabled (not .Values.azure.workloadIdentity.clientId)) }}
    # The instance metadata service, for an instance profile or a managed identity.
    - to: [{ipBlock: {cidr: 169.254.169.254/32}}]
      ports: [{port: 80}]
    {{- end }}
{{- end }}
