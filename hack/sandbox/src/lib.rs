//! A real Kubernetes control plane with a simulated Hetzner API and simulated kubelets.
