package apiclient

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/oncelog/oncelog/internal/base/retry"

	"github.com/oncelog/oncelog/internal/base/fault"
)

const (
	pauseMin = 10 * time.Millisecond
	pauseMax = time.Second
)

// Backoff paces the attempts at one call, and decides when to give up. Its zero value is ready.
type Backoff struct {
	since   time.Time // of the first failure
	pauses  retry.Backoff
	renewed bool // an attempt has been made with a new token
}

// Wait pauses before another attempt after err. It returns the error to give up
// with if err is final, ctx has ended, or failures have gone on for Config.RetryFor.
// It also gives up if no server has ever answered, which points at a wrong address.
func (b *Backoff) Wait(ctx context.Context, c *Conn, err error) error {
	if b.since.IsZero() {
		b.since, b.pauses = time.Now(), retry.Backoff{Min: pauseMin, Max: pauseMax}
	}
	// A call that outlasts its token ends, and goes on with the next.
	if c.config.Token != nil && !b.renewed && fault.CodeOf(err) == fault.Unauthenticated {
		b.renewed = true
		return nil
	}
	if !fault.Retriable(err) || !c.reached.Load() || time.Since(b.since) > c.config.RetryFor {
		return err
	}
	waiting, release := c.bind(ctx)
	defer release()
	pause := b.pauses.Next()
	// The jitter keeps clients that failed together from coming back together.
	return c.explain(ctx, retry.Sleep(waiting, pause/2+rand.N(pause/2)))
}

// Retry runs attempt until it succeeds or Backoff gives up. It must be safe to repeat.
func (c *Conn) Retry(ctx context.Context, attempt func() error) error {
	var backoff Backoff
	for {
		err := attempt()
		if err == nil {
			return nil
		}
		if err := backoff.Wait(ctx, c, err); err != nil {
			return err
		}
	}
}

// Call is Retry for one method of a stub:
//
//	res, err := apiclient.Call(ctx, conn, topics.ListTopics, &oncelogv1.ListTopicsRequest{})
func Call[Req, Res any](ctx context.Context, c *Conn, method func(context.Context, *Req) (*Res, error), req *Req) (*Res, error) {
	var res *Res
	err := c.Retry(ctx, func() (err error) {
		res, err = method(ctx, req)
		return err
	})
	return res, err
}
