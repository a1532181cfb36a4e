package demo

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/internal/base/retry"
)

const (
	refunders = 4
	// Of the refunds, one in so many names a closed account, and one in so many has a bank that is down.
	closedOneIn, bankDownOneIn = 40, 10
	refundEvery                = 400 * time.Millisecond
	refundBackfill             = 20
)

// openRefunds creates the topic of refunds, and gives a new one some that will fail.
func (s *Shop) openRefunds(ctx context.Context, store *oncelog.Store) (err error) {
	if s.refunds, err = store.EnsureTopic(ctx, "demo-refunds", oncelog.TopicOptions{
		Partitions: 1, RetentionBytes: 512 << 10, Settings: map[string]string{"segment.bytes": "65536"},
	}); err != nil {
		return err
	}
	settings := map[string]string{"share.delivery.count.limit": "4", "share.retry.backoff.ms": "3000"}
	if s.payouts, err = s.refunds.Queue(ctx, "demo-payouts", oncelog.QueueSettings(settings)); err != nil {
		return err
	}
	end, err := s.refunds.Partition(0).Tell(ctx)
	for ; err == nil && end < refundBackfill; end++ {
		err = s.refund(ctx)
	}
	return err
}

// refund asks for a refund.
func (s *Shop) refund(ctx context.Context) error {
	account := "open"
	if s.refunded%closedOneIn == 0 {
		account = "closed"
	} else if s.refunded%bankDownOneIn == 1 {
		account = "unreachable"
	}
	s.refunded++
	value := fmt.Appendf(nil, `{"cents":%d,"account":%q,"synthetic":true}`, 500+rand.N(9500), account)
	_, err := s.refunds.Append(ctx, oncelog.Record{Key: fmt.Appendf(nil, "customer-%03d", rand.N(200)), Value: value})
	return err
}

// payOut works on the refunds until ctx ends or their queue is deleted.
func (s *Shop) payOut(ctx context.Context) error {
	return s.payouts.Work(ctx, refunders, func(_ context.Context, job oncelog.Job) error {
		switch {
		case bytes.Contains(job.Value, []byte(`"closed"`)):
			return oncelog.Reject(errors.New("the account is closed"))
		case bytes.Contains(job.Value, []byte(`"unreachable"`)) && rand.N(4) > 0:
			return errors.New("the bank did not answer")
		}
		return retry.Sleep(ctx, rand.N(2*time.Second))
	}, oncelog.OnError(func(error) {})) // Failures are what it is for.
}
