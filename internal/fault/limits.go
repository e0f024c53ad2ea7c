package fault

import (
	"errors"

	"golang.org/x/sys/unix"
)

type limitError struct{ error }

func (e limitError) Unwrap() error { return e.error }

// Limit marks an error as due to one of the process's resource limits.
func Limit(cause error) error { return limitError{cause} }

// AtLimit reports whether err is due to a resource limit, which no other NIC escapes.
func AtLimit(err error) bool {
	_, marked := errors.AsType[limitError](err)
	return marked || OutOfDescriptors(err)
}

// OutOfDescriptors reports whether err means that no file can be opened.
func OutOfDescriptors(err error) bool {
	return errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE)
}

// Explain adds the limit and the cure to an error that came from running out
// of descriptors. Libraries often hide that cause behind another code, so it
// is also looked for directly. Other errors pass unchanged.
func Explain(err error) error {
	if err == nil || !OutOfDescriptors(err) && CheckDescriptors() == nil {
		return err
	}
	return descriptorError(err)
}

// CheckDescriptors returns an explained error if the process cannot open
// another descriptor.
func CheckDescriptors() error {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err == nil {
		return unix.Close(fd)
	}
	if OutOfDescriptors(err) {
		return descriptorError(err)
	}
	return nil
}

func descriptorError(cause error) error {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return cause
	}
	return System.Errorf("%w: out of file descriptors, %d in use of a limit of %d. "+
		"Raise it with ulimit -n, Docker's --ulimit nofile or systemd's LimitNOFILE",
		Limit(cause), descriptorsInUse(limit.Cur), limit.Cur)
}

// descriptorsInUse counts without opening /proc/self/fd, which would take one.
func descriptorsInUse(limit uint64) int {
	const mostProbed = 1 << 20
	count := 0
	for fd := range uintptr(min(limit, mostProbed)) {
		if _, err := unix.FcntlInt(fd, unix.F_GETFD, 0); err == nil {
			count++
		}
	}
	return count
}
