{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "zimmerer.metadata" . | nindent 2 }}
    {{- include "zimmerer.textMap" .Values.dashboard.labels | trim | nindent 4 }}
  {{- with .Values.dashboard.annotations }}
  annotations:
    {{- include "zimmerer.textMap" . | trim | nindent 4 }}
  {{- end }}
data:
  zimmerer.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
