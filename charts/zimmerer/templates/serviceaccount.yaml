{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "zimmerer.serviceAccountName" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "zimmerer.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- include "zimmerer.textMap" . | trim | nindent 4 }}
  {{- end }}
{{- end }}
