package retry

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestPausesDoubleUpToMaxUntilReset(t *testing.T) {
	b := Backoff{Min: 3, Max: 20}
	for range 2 {
		for i, want := range []time.Duration{3, 6, 12, 20, 20} {
			if got := b.Next(); got != want {
				t.Fatalf("pause %d is %d, want %d", i, got, want)
			}
		}
		b.Reset()
	}
}

func TestWaitSleepsUntilItsContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cause, start := errors.New("closing"), time.Now()
		ctx, cancel := context.WithTimeoutCause(t.Context(), 2*time.Second, cause)
		defer cancel()
		b := Backoff{Min: time.Second, Max: time.Minute}
		if err := b.Wait(ctx); err != nil || time.Since(start) != time.Second {
			t.Fatalf("the first wait gave %v after %v", err, time.Since(start))
		}
		if err := b.Wait(ctx); !errors.Is(err, cause) || time.Since(start) != 2*time.Second {
			t.Fatalf("the interrupted wait gave %v after %v", err, time.Since(start))
		}
	})
}
