package server

import (
	"context"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"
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
// reply starts. Over HTTP/2 it also makes the client read the reply in time.
func (l *httpLimits) meter(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		reply := &meteredReply{ResponseWriter: w, control: control}
		if r.ProtoMajor == 2 {
			reply.watch = &streamWatch{control: control, idle: l.idle}
			defer reply.watch.end()
		}
		if r.ContentLength != 0 {
			body := &meteredBody{ReadCloser: r.Body, request: r, control: control, weight: weightOf(r), grace: l.grace, deadline: time.Now().Add(l.grace)}
			body.budget, reply.body = l.bodies, &body.share
			// This also bounds the time that net/http spends on a body that is refused unread.
			_ = control.SetReadDeadline(body.deadline)
			defer body.release()
			metered := *r
			metered.Body, r = body, &metered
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
	share
	request  *http.Request
	control  *http.ResponseController
	weight   int64
	grace    time.Duration
	deadline time.Time // zero once the body has ended
}

func (b *meteredBody) Read(p []byte) (int, error) {
	if b.deadline.IsZero() {
		return 0, io.EOF
	}
	n, err := b.ReadCloser.Read(p)
	counted := min(int64(n)*b.weight, bodyBytesMax-b.bytes)
	for freed := b.grow(counted); freed != nil; freed = b.grow(counted) {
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
	if b.budget.contended() {
		perSecond = contendedBytesPerSecondMin
	}
	left := time.Until(b.deadline) + time.Duration(n)*time.Second/perSecond
	if b.deadline = time.Now().Add(min(left, b.grace)); err == io.EOF {
		b.deadline = time.Time{}
	}
	_ = b.control.SetReadDeadline(b.deadline)
	return n, err
}

// meteredReply frees the body's share as the reply starts, since a stream may never end.
type meteredReply struct {
	http.ResponseWriter
	control *http.ResponseController
	body    *share       // nil without a body
	watch   *streamWatch // nil over HTTP/1, where limitedConn sees a write stall
}

func (r *meteredReply) Write(p []byte) (written int, err error) {
	if r.body != nil {
		r.body.release()
	}
	if r.watch == nil || len(p) == 0 {
		return r.ResponseWriter.Write(p)
	}
	defer r.watch.pause()
	for step := range slices.Chunk(p, writeStepBytes) {
		r.watch.restart()
		n, err := r.ResponseWriter.Write(step)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

func (r *meteredReply) FlushError() error {
	if r.watch != nil {
		r.watch.restart()
		defer r.watch.pause()
	}
	return r.control.Flush()
}

func (r *meteredReply) Flush() { _ = r.FlushError() } // The next write fails too.

func (r *meteredReply) Unwrap() http.ResponseWriter { return r.ResponseWriter }

// streamWatch resets an HTTP/2 stream whose client has stopped reading it. Such a write waits
// for flow control and not for the socket. A write deadline would end a stream that is only quiet.
type streamWatch struct {
	control *http.ResponseController
	idle    time.Duration
	timer   *time.Timer

	mu    sync.Mutex
	ended bool // control must not be used after the handler returns
}

func (w *streamWatch) restart() {
	if w.timer != nil {
		w.timer.Reset(w.idle)
		return
	}
	w.timer = time.AfterFunc(w.idle, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if !w.ended {
			_ = w.control.SetWriteDeadline(time.Unix(1, 0))
		}
	})
}

func (w *streamWatch) pause() { w.timer.Stop() }

// end bounds the time for what net/http still has to send.
func (w *streamWatch) end() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ended = true
	_ = w.control.SetWriteDeadline(time.Now().Add(w.idle))
}
