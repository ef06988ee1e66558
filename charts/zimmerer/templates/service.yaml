apiVersion: v1
kind: Service
metadata:
  {{- include "zimmerer.metadata" . | nindent 2 }}
spec:
  # Each replica has metrics of its own, so one shared address would be of no use.
  clusterIP: None
  selector:
    {{- include "zimmerer.selectorLabels" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
