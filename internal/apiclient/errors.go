package apiclient

import (
	"context"
	"errors"
	"io"
	"net"

	"connectrpc.com/connect"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/protoconv"
)

// ErrClosed is the error of every call on a Conn that has been closed.
var ErrClosed = fault.New(fault.Closed, "the client is closed")

// interceptor ends calls when the Conn closes, and gives their errors fault codes.
type interceptor struct{ conn *Conn }

func (i interceptor) WrapUnary(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, req connect.AnyRequest) (connect.AnyResponse, error) {
		call, release := i.conn.bind(ctx)
		defer release()
		res, err := next(call, req)
		return res, i.conn.explain(ctx, err)
	}
}

func (i interceptor) WrapStreamingClient(next connect.StreamingClientFunc) connect.StreamingClientFunc {
	return func(ctx context.Context, spec connect.Spec) connect.StreamingClientConn {
		call, release := i.conn.bind(ctx)
		return &stream{StreamingClientConn: next(call, spec), conn: i.conn, ctx: ctx, release: release}
	}
}

func (interceptor) WrapStreamingHandler(next connect.StreamingHandlerFunc) connect.StreamingHandlerFunc {
	return next
}

type stream struct {
	connect.StreamingClientConn
	conn    *Conn
	ctx     context.Context
	release func()
}

func (s *stream) Send(m any) error {
	err := s.StreamingClientConn.Send(m)
	if err == nil || errors.Is(err, io.EOF) { // Receive gives the reason for an EOF.
		return err
	}
	s.release()
	return s.conn.explain(s.ctx, err)
}

func (s *stream) Receive(m any) error {
	err := s.StreamingClientConn.Receive(m)
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	if !connect.IsWireError(err) && s.ctx.Err() == nil && s.conn.closed.Err() == nil && connect.CodeOf(err) == connect.CodeInvalidArgument {
		// Connect reports a connection that ends inside a message in this way.
		return fault.New(fault.Closed, "the connection to the server broke: %v", err)
	}
	return s.conn.explain(s.ctx, err)
}

func (s *stream) CloseResponse() error {
	s.release() // first, or closing would wait for the rest of an endless stream
	return s.StreamingClientConn.CloseResponse()
}

// bind returns a context that ends with ctx or when c closes.
func (c *Conn) bind(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancel(ctx)
	if c.closed.Err() != nil {
		cancel()
	}
	stop := context.AfterFunc(c.closed, cancel)
	return ctx, func() { stop(); cancel() }
}

func (c *Conn) explain(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case c.closed.Err() != nil:
		return ErrClosed
	}
	if own, ok := errors.AsType[*fault.Error](err); ok {
		return own
	}
	if _, ok := errors.AsType[*net.OpError](err); ok || errors.Is(err, io.ErrUnexpectedEOF) {
		return fault.New(fault.Closed, "the connection to the server broke: %v", err)
	}
	status, ok := errors.AsType[*connect.Error](err)
	if !ok {
		return err
	}
	failure := protoconv.Fault(status)
	if _, hasDeadline := ctx.Deadline(); hasDeadline && status.Code() == connect.CodeDeadlineExceeded {
		return context.DeadlineExceeded
	}
	if failure.Code == fault.Closed || failure.Code == fault.NoLeader || failure.Code == fault.Timeout {
		c.current.Add(1) // This node may be stopping, or cut off from the others.
	}
	return failure
}
