{{- /*
Helm never upgrades what is in a chart's crds folder, so these are templates. Uninstalling must keep them, because
deleting the CRD deletes every NodeClaim.
*/}}
{{- if .Values.crds.install }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{ $.Files.Get $path | replace "\r\n" "\n" | replace "\nmetadata:\n  annotations:\n" "\nmetadata:\n  annotations:\n    helm.sh/resource-policy: keep\n" }}
{{- end }}
{{- end }}
