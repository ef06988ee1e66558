{{- if .Values.prometheusRule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "zimmerer.metadata" . | nindent 2 }}
    {{- include "zimmerer.textMap" .Values.prometheusRule.labels | trim | nindent 4 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
