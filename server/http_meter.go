package server

import (
	"context"
	"io"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/budget"
)

const (
	// A body has bodyGrace to arrive, and earns a second for each bodyBytesPerSecondMin of it, or each
	// contendedBytesPerSecondMin while others wait for memory. It can never save up more than bodyGrace.
	bodyGrace                  = 30 * time.Second
	bodyBytesPerSecondMin      = 32 << 10
	contendedBytesPerSecondMin = 1 << 20
	// A compressed body is counted as what it could grow to: gzip's greatest
	// ratio, up to the most that any route takes.
	compressedRatioMax = 1032
	bodyBytesMax       = 160 << 20
)

// meter makes a request's body arrive in time, and counts it against the budget until its
// reply starts. It gives the request an account for the records that it reads, and makes the
// client take the reply in time.
func (l *httpLimits) meter(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		address, _, _ := net.SplitHostPort(r.RemoteAddr)
		account := l.reads.Account(address)
		defer account.Close()
		r = r.WithContext(budget.WithAccount(r.Context(), account))
		reply := &meteredReply{ResponseWriter: w, control: control}
		reply.watch = budget.Watch{Account: account, Idle: l.idle, Cut: func() { _ = control.SetWriteDeadline(time.Unix(1, 0)) }}
		if r.ProtoMajor == 2 { // This bounds the time for what net/http still has to send.
			defer func() { _ = control.SetWriteDeadline(time.Now().Add(l.idle)) }()
		}
		if r.ContentLength != 0 {
			body := &meteredBody{ReadCloser: r.Body, request: r, control: control, weight: weightOf(r), grace: l.grace, deadline: time.Now().Add(l.grace)}
			body.budget, body.memory = l.bodies, l.bodies.Body()
			reply.body = body.memory
			// This also bounds the time that net/http spends on a body that is refused unread.
			_ = control.SetReadDeadline(body.deadline)
			defer body.memory.Release()
			r.Body = body
		}
		next.ServeHTTP(reply, r)
	})
}

// weightOf returns what each byte of a request's body counts for.
func weightOf(r *http.Request) int64 {
	// This small body is the only one that is read without a login. If it counted, anyone could spend the budget.
	if r.URL.Path == "/v1/login" {
		return 0
	}
	for _, header := range []string{"Content-Encoding", "Grpc-Encoding", "Connect-Content-Encoding"} {
		if encoding := r.Header.Get(header); encoding != "" && encoding != "identity" {
			return compressedRatioMax
		}
	}
	return 1
}

// meteredBody counts bytes as they arrive, so a client cannot hold memory by only announcing them.
type meteredBody struct {
	io.ReadCloser
	budget   *budget.Budget
	memory   *budget.Body
	request  *http.Request
	control  *http.ResponseController
	weight   int64
	grace    time.Duration
	deadline time.Time // zero once the body has ended
}

// Excuse implements throttle.TimedBody.
func (b *meteredBody) Excuse() (resume func()) {
	left := time.Until(b.deadline)
	_ = b.control.SetReadDeadline(time.Time{})
	return func() {
		b.deadline = time.Now().Add(left)
		_ = b.control.SetReadDeadline(b.deadline)
	}
}

func (b *meteredBody) Read(p []byte) (int, error) {
	if b.deadline.IsZero() {
		return 0, io.EOF
	}
	n, err := b.ReadCloser.Read(p)
	counted := min(int64(n)*b.weight, bodyBytesMax-b.memory.Bytes())
	for freed := b.memory.Grow(counted); freed != nil; freed = b.memory.Grow(counted) {
		// Waiting for its turn is not the client's fault.
		left := time.Until(b.deadline)
		_ = b.control.SetReadDeadline(time.Time{})
		select {
		case <-freed:
			b.deadline = time.Now().Add(left)
		case <-b.request.Context().Done():
			return 0, context.Cause(b.request.Context())
		}
	}
	perSecond := time.Duration(bodyBytesPerSecondMin)
	if b.budget.Contended() {
		perSecond = contendedBytesPerSecondMin
	}
	left := time.Until(b.deadline) + time.Duration(n)*time.Second/perSecond
	if b.deadline = time.Now().Add(min(left, b.grace)); err == io.EOF {
		b.deadline = time.Time{}
	}
	_ = b.control.SetReadDeadline(b.deadline)
	return n, err
}

// meteredReply frees the body's memory as the reply starts, since a stream may never end.
type meteredReply struct {
	http.ResponseWriter
	control *http.ResponseController
	body    *budget.Body // nil without a body
	// watch covers every write. One over HTTP/2 waits for flow control, which limitedConn does not see,
	// and during one that holds no memory, a follower's other partitions may take some.
	watch budget.Watch
}

func (r *meteredReply) Write(p []byte) (written int, err error) {
	if r.body != nil {
		r.body.Release()
	}
	if len(p) == 0 {
		return r.ResponseWriter.Write(p)
	}
	defer r.watch.Stop()
	for step := range slices.Chunk(p, writeStepBytes) {
		r.watch.Start()
		n, err := r.ResponseWriter.Write(step)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

func (r *meteredReply) FlushError() error {
	r.watch.Start()
	defer r.watch.Stop()
	return r.control.Flush()
}

func (r *meteredReply) Flush() { _ = r.FlushError() } // The next write fails too.

func (r *meteredReply) Unwrap() http.ResponseWriter { return r.ResponseWriter }
