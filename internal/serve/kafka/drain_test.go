package kafka

import (
	"context"
	"errors"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestShutdownAnswersANewConnectionOrResetsIt(t *testing.T) {
	s := startServer(t)
	s.topic("t", 1)
	silent, greeted, sending := s.dial(), s.dial(), s.dial()
	for _, c := range []*rawConn{greeted, sending} {
		need(c.Request(t.Context(), kmsg.NewPtrApiVersionsRequest()))
	}
	// The test ends the grace itself, so that a slow machine cannot.
	s.draining.Store(true)
	s.drainAll()
	expectCode(t, "the first request", sending.produce("t", 0, batchOf("a")).ErrorCode, nil)
	sending.expectClosed()

	expect(t, "Shutdown", s.Shutdown(context.Background()), nil)
	for _, c := range []*rawConn{silent, greeted} {
		if _, err := c.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("a connection that had no answer ended with %v, which franz-go does not retry", err)
		}
	}
}
