apiVersion: v2
name: podhold
description: Says why a pod will not go away, and times every teardown
type: application
version: 0.3.0
appVersion: "0.3.0"
kubeVersion: ">=1.26.0-0"
keywords: [ebpf, etw, kubelet, observability]
