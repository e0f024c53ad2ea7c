// Cuts weft's data connections from inside the process, which takes no privilege and no tool.
#pragma once
#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <random>
#include <vector>

struct Cutter {
  int lowPort, highPort;  // NCCL_WEFT_PORT_RANGE, which NCCL's own sockets lie outside
  std::minstd_rand random{};

  bool inRange(const sockaddr_storage &at) const {
    if (at.ss_family != AF_INET && at.ss_family != AF_INET6) return false;
    int port = ntohs(reinterpret_cast<const sockaddr_in &>(at).sin_port);  // at the same place in both
    return port >= lowPort && port <= highPort;
  }

  // Of weft's connections, only those of the control channel ask for keep-alives.
  bool carriesData(int fd) const {
    sockaddr_storage own{}, peer{};
    int keepAlive = 0;
    socklen_t ownSize = sizeof own, peerSize = sizeof peer, flagSize = sizeof keepAlive;
    return getsockname(fd, (sockaddr *)&own, &ownSize) == 0 && getpeername(fd, (sockaddr *)&peer, &peerSize) == 0 &&
           (inRange(own) || inRange(peer)) && getsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &keepAlive, &flagSize) == 0 &&
           !keepAlive;
  }

  // Shuts down one data socket or all of them, by chance, and returns how many.
  int cut() {
    std::vector<int> sockets;
    std::error_code error;
    for (std::filesystem::directory_iterator at("/proc/self/fd", error), end; !error && at != end; at.increment(error))
      if (int fd = atoi(at->path().filename().c_str()); carriesData(fd)) sockets.push_back(fd);
    std::shuffle(sockets.begin(), sockets.end(), random);
    if (!sockets.empty() && random() % 2) sockets.resize(1);
    int count = 0;
    for (int fd : sockets) {
      // The number may have passed to another socket by now. A copy cannot.
      int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
      if (copy < 0) continue;
      count += carriesData(copy) && shutdown(copy, SHUT_RDWR) == 0;
      close(copy);
    }
    return count;
  }
};
