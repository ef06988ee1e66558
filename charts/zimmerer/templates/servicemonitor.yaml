{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "zimmerer.metadata" . | nindent 2 }}
    {{- include "zimmerer.textMap" .Values.serviceMonitor.labels | trim | nindent 4 }}
spec:
  # This names the job "zimmerer", whatever the release is called. The alerts select that job.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "zimmerer.selectorLabels" . | nindent 6 }}
  endpoints:
    - {port: metrics, path: /metrics, interval: {{ quote .Values.serviceMonitor.interval }}}
{{- end }}
