apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "zimmerer.metadata" . | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  # A standby counts as ready, so an old pod can stop before a new one is the leader. With a broken image, no old pod stops.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "zimmerer.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "zimmerer.textMap" (merge (include "zimmerer.labels" . | fromYaml) (.Values.podLabels | default dict)) | trim | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- include "zimmerer.textMap" . | trim | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "zimmerer.serviceAccountName" . | quote }}
      automountServiceAccountToken: true
      # A Service named "metrics" would otherwise set METRICS_PORT.
      enableServiceLinks: false
      {{- range $field := list "priorityClassName" "dnsPolicy" "imagePullSecrets" "tolerations" "topologySpreadConstraints" }}
      {{- with get $.Values $field }}
      {{- toYaml (dict $field .) | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- include "zimmerer.textMap" . | trim | nindent 8 }}
      {{- end }}
      affinity:
        {{- include "zimmerer.affinity" . | nindent 8 }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: zimmerer
          image: {{ include "zimmerer.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run{{ if .Values.dryRun }}, --dry-run{{ end }}]
          env:
            {{- include "zimmerer.env" . | trim | nindent 12 }}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
          # The port opens only once the API server has answered.
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          # This makes `kubectl describe pod` show why a start failed.
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - {name: token, mountPath: /var/run/secrets/hcloud, readOnly: true}
      volumes:
        # The kubelet updates the file when the Secret changes, so a rotated token needs no restart.
        - name: token
          secret:
            secretName: {{ include "zimmerer.text" .Values.token.secretName | quote }}
            items:
              - {key: {{ include "zimmerer.text" .Values.token.key | quote }}, path: token}
