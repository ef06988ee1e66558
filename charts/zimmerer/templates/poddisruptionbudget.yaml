{{- if .Values.podDisruptionBudget.enabled }}
{{- $unmanaged := 0 }}
{{- range (lookup "v1" "Node" "" "").items }}
  {{- if not (hasKey (.metadata.labels | default dict) "karpenter.sh/nodepool") }}{{ $unmanaged = add1 $unmanaged }}{{ end }}
{{- end }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "zimmerer.metadata" . | nindent 2 }}
spec:
  {{- /* If only one node can run zimmerer, the first evicted replica stays pending, and a budget of 1 would block the drain forever. */}}
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable | default (ternary "100%" 1 (eq $unmanaged 1)) }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "zimmerer.selectorLabels" . | nindent 6 }}
{{- end }}
