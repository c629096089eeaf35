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
    - to: [{ipBlock: {cidr: 169.254.170.23/32}}, {ipBlock: {cidr: "fd00:ec2::23/128"}}]
      ports: [{port: 80}]
    {{- end }}
    {{- $instanceProfile := and $aws.enabled (not (or $aws.roleArn $aws.podIdentity $aws.existingSecret)) }}
    {{- $googleMetadata := and .Values.gce.enabled (not .Values.gce.credentialsSecret.name) }}
    {{- if $googleMetadata }}
    # GKE's metadata server, on clusters without Dataplane V2.
    - to: [{ipBlock: {cidr: 169.254.169.252/32}}]
      ports: [{port: 988}]
    {{- end }}
    {{- if or $instanceProfile $googleMetadata (and .Values.azure.enabled (not .Values.azure.workloadIdentity.clientId)) }}
    # The instance metadata service, for the identity of the machine or the workload.
    - to:
        - ipBlock: {cidr: 169.254.169.254/32}
        {{- if $instanceProfile }}
        - ipBlock: {cidr: "fd00:ec2::254/128"}
        {{- end }}
        {{- if $googleMetadata }}
        - ipBlock: {cidr: "fd20:ce::254/128"}
        {{- end }}
      ports: [{port: 80}]
    {{- end }}
{{- end }}
