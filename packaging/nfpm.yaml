# The deb and the rpm. packaging/dist sets the variables, and runs nfpm in the tree that packaging/stage lays out.
name: weft
version: ${VERSION}
release: 1
arch: ${ARCH}
section: net
maintainer: The weft project
description: |
  Network plugin for NCCL and RCCL
  Carries a job's traffic over TCP, InfiniBand, RoCE or any libfabric fabric,
  and moves to another link when one dies. Select it with NCCL_NET_PLUGIN=weft.

# The loader searches LIBDIR even without its cache, so no script need run.
contents:
  - { src: bin/weft, dst: /usr/bin/weft }
  - { src: lib/libnccl-net-weft.so, dst: "${LIBDIR}/libnccl-net-weft.so", expand: true }
  - { src: libnccl-net-weft.so, dst: "${LIBDIR}/librccl-net-weft.so", expand: true, type: symlink }
  - { src: libnccl-net-weft.so, dst: "${LIBDIR}/libnccl-profiler-weft.so", expand: true, type: symlink }
  - { src: libnccl-net-weft.so, dst: "${LIBDIR}/librccl-profiler-weft.so", expand: true, type: symlink }
  - { src: share/bash-completion/completions/weft, dst: /usr/share/bash-completion/completions/weft }
  - { src: share/zsh/site-functions/_weft, dst: /usr/share/zsh/vendor-completions/_weft, packager: deb }
  - { src: share/zsh/site-functions/_weft, dst: /usr/share/zsh/site-functions/_weft, packager: rpm }
  - { src: share/fish/vendor_completions.d/weft.fish, dst: /usr/share/fish/vendor_completions.d/weft.fish }
  - { src: share/man/man1/weft.1.gz, dst: /usr/share/man/man1/weft.1.gz }
  - { src: lib/systemd/system/weft-metrics.service, dst: /usr/lib/systemd/system/weft-metrics.service }
  - { src: share/weft, dst: /usr/share/weft, type: tree }
  - { src: share/doc/weft, dst: /usr/share/doc/weft, type: tree }

# libfabric and libibverbs are only recommended: TCP needs neither, and vendors ship their own.
overrides:
  deb:
    depends: ["libc6 (>= ${GLIBC})"]
    recommends: [libfabric1, libibverbs1, ibverbs-providers]
  rpm:
    depends: ["glibc >= ${GLIBC}"]
    recommends: [libfabric, libibverbs]

rpm:
  buildhost: localhost
