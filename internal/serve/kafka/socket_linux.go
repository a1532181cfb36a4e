package kafka

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// socket does what net.Conn cannot: wait for input without a buffer, write without
// waiting, and send part of a file that others share. One goroutine may read while
// another writes.
type socket struct {
	raw syscall.RawConn

	// The callbacks are bound once and take their arguments here, so a call allocates nothing.
	onReadable func(fd uintptr) bool
	in         *input
	got        int
	readErr    error

	onWritable func(fd uintptr) bool
	out        []byte
	flags      int
	sent       int
}

// newSocket returns nil unless nc is plain TCP.
func newSocket(nc net.Conn) *socket {
	tcp, ok := nc.(*net.TCPConn)
	if !ok {
		return nil
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return nil
	}
	s := &socket{raw: raw}
	s.onReadable, s.onWritable = s.readOnce, s.sendOnce
	return s
}

// read waits for bytes and reads them into in, which has no buffer until they come.
func (s *socket) read(in *input) (int, error) {
	s.in = in
	if err := s.raw.Read(s.onReadable); err != nil {
		return 0, err
	}
	switch {
	case s.readErr != nil:
		return 0, &net.OpError{Op: "read", Net: "tcp", Err: s.readErr}
	case s.got == 0:
		return 0, io.EOF
	}
	return s.got, nil
}

func (s *socket) readOnce(fd uintptr) (done bool) {
	for {
		s.got, s.readErr = unix.Read(int(fd), s.in.space())
		switch {
		case s.readErr == nil:
			return true
		case errors.Is(s.readErr, unix.EAGAIN):
			s.in.dropBuffer()
			return false
		case !errors.Is(s.readErr, unix.EINTR):
			return true
		}
	}
}

// trySend writes as much of b as the socket takes at once. With more set, the bytes wait
// to share a packet with the next. It reports no error: a blocking write meets it again.
func (s *socket) trySend(b []byte, more bool) int {
	s.out, s.flags, s.sent = b, unix.MSG_NOSIGNAL, 0
	if more {
		s.flags |= unix.MSG_MORE
	}
	_ = s.raw.Write(s.onWritable)
	s.out = nil
	return s.sent
}

func (s *socket) sendOnce(fd uintptr) (done bool) {
	if n, err := unix.SendmsgN(int(fd), s.out, nil, nil, s.flags); err == nil {
		s.sent = n
	}
	return true
}

// sendFile waits until it has sent some of the n bytes at pos in f, and returns how many.
// It leaves f's own position alone.
func (s *socket) sendFile(f *os.File, pos int64, n int) (sent int, err error) {
	file, err := f.SyscallConn()
	if err != nil {
		return 0, err
	}
	var waitErr, sendErr error
	err = file.Control(func(from uintptr) {
		waitErr = s.raw.Write(func(to uintptr) bool {
			for {
				if sent, sendErr = unix.Sendfile(int(to), int(from), &pos, n); !errors.Is(sendErr, unix.EINTR) {
					return !errors.Is(sendErr, unix.EAGAIN)
				}
			}
		})
	})
	switch {
	case err != nil:
		return 0, err
	case waitErr != nil:
		return 0, waitErr
	case errors.Is(sendErr, unix.EPIPE), errors.Is(sendErr, unix.ECONNRESET):
		return 0, &net.OpError{Op: "sendfile", Net: "tcp", Err: sendErr}
	case sendErr != nil:
		return 0, &os.PathError{Op: "sendfile", Path: f.Name(), Err: sendErr}
	case sent == 0:
		return 0, &os.PathError{Op: "sendfile", Path: f.Name(), Err: errors.New("the file is shorter than its index says")}
	}
	return sent, nil
}
