# shellcheck shell=bash disable=SC2034 # the scripts that source this one use its variables
# The releases of Kubernetes and of the runtimes that the lab can boot, and where each one is kept.

# The default release of Kubernetes. It is built from source, because no package of it exists, and runs on containerd 2
# and a current runc.
BUILT_VERSION=$(sed -En 's/^(require)?\s+k8s.io\/kubernetes v([0-9.]+).*/\2/p' "$LAB/kubernetes/go.mod")
BUILT=${BUILT_VERSION%.*}
CONTAINERD_VERSION=2.3.7
CONTAINERD_DIR=$CACHE/containerd-$CONTAINERD_VERSION
# The end-to-end test program of that release, and what it needs.
E2E_DIR=$CACHE/k8s-e2e-$BUILT_VERSION
RUNC_VERSION=1.4.1
RUNC_DIR=$CACHE/runc-$RUNC_VERSION

# The newest release that is packaged, and the oldest that the chart accepts. Both run on Debian's containerd and runc.
PACKAGED_VERSION=1.34.3
PACKAGED=${PACKAGED_VERSION%.*}
OLDEST_VERSION=1.29.4
OLDEST=${OLDEST_VERSION%.*}

CRUN_VERSION=1.27
CRUN_DIR=$CACHE/crun-$CRUN_VERSION

# Argo CD renders charts with a Helm of its own, which is Helm 3.
ARGOCD_VERSION=3.4.3
ARGOCD_HELM_VERSION=3.19.0
ARGOCD_DIR=$CACHE/argocd-$ARGOCD_VERSION

# Checks KUBERNETES and OCI_RUNTIME, gives them their defaults, and puts the programs that they name first on the PATH.
choose_release() {
  export KUBERNETES=${KUBERNETES:-$BUILT} OCI_RUNTIME=${OCI_RUNTIME:-runc}
  case $KUBERNETES in
    "$BUILT")
      KUBERNETES_DIR=$CACHE/k8s-$BUILT_VERSION
      PATH=$CONTAINERD_DIR/bin:$RUNC_DIR/bin:$PATH
      ;;
    "$PACKAGED") KUBERNETES_DIR=$CACHE/k8s ;;
    "$OLDEST") KUBERNETES_DIR=$CACHE/k8s-$OLDEST_VERSION ;;
    *) die "KUBERNETES must be $BUILT, $PACKAGED or $OLDEST" ;;
  esac
  PATH=$KUBERNETES_DIR/bin:$PATH
  case $OCI_RUNTIME in
    runc) ;;
    crun) PATH=$CRUN_DIR/bin:$PATH ;;
    *) die "OCI_RUNTIME must be runc or crun" ;;
  esac
}
