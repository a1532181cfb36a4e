// Payments sends one email for each payment, although webhooks repeat, the mail service fails,
// and one event cannot be read until the program is fixed.
//
//	go run ./examples/payments
//
// Three things make "one", and each is needed:
//
//   - The topic drops a webhook whose ID it has stored, so a payment is one record, and one job.
//   - A job can still run twice: a worker may die, or miss the answer, just after the email has left.
//     No queue can prevent that. The mail service does, since it is given the event's ID as an
//     idempotency key. With a service that takes no such key, this program would send two emails.
//   - The note that an email was sent is stored in the transaction that accepts the job, so it is there once.
//
// It plays every part. In real use the server is `oncelog serve`, and the workers run in as many processes as you like.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/client"
	"github.com/oncelog/oncelog/server"
)

const workers = 8

func main() {
	dir, err := os.MkdirTemp("", "oncelog-payments")
	if err != nil {
		log.Fatal(err)
	}
	srv, err := server.Open(dir, server.Config{HTTP: "127.0.0.1:0"})
	if err == nil {
		err = errors.Join(run(context.Background(), srv.URL()), srv.Close())
	}
	if err := errors.Join(err, os.RemoveAll(dir)); err != nil {
		log.Fatal(err)
	}
}

// shop is what the workers use.
type shop struct {
	store  *oncelog.Store
	queue  *oncelog.Queue
	sent   *oncelog.Topic
	mailer *mailer
}

func run(ctx context.Context, url string) error {
	store, err := client.Dial(url)
	if err != nil {
		return err
	}
	defer store.Close()
	s := &shop{store: store, mailer: newMailer()}

	// The window must outlast the provider's retries, which commonly go on for three days.
	payments, err := store.EnsureTopic(ctx, "payments", oncelog.TopicOptions{Partitions: 3, DedupWindow: 7 * 24 * time.Hour})
	if err != nil {
		return err
	}
	if s.sent, err = store.EnsureTopic(ctx, "emails-sent", oncelog.TopicOptions{}); err != nil {
		return err
	}
	// The waits double, up to an hour. From the default of a second, 84 attempts last three days.
	// These start shorter, so that the example ends soon.
	settings := map[string]string{"share.delivery.count.limit": "84", "share.retry.backoff.ms": "10"}
	if s.queue, err = payments.Queue(ctx, "mail", oncelog.QueueSettings(settings)); err != nil {
		return err
	}

	if err := deliverWebhooks(url + "/v1/topics/payments/records?format=raw&id_field=id&key_field=customer"); err != nil {
		return err
	}
	if err := s.work(ctx, readPayment); err != nil {
		return err
	}
	for dead, err := range s.queue.Dead(ctx) { // oncelog queue dead mail
		if err != nil {
			return err
		}
		fmt.Printf("dead: %s: %s\n", dead.ID, dead.Reason)
	}
	retried, err := s.queue.RetryAllDead(ctx) // oncelog queue retry mail
	if err != nil {
		return err
	}
	fmt.Println("after the fix, retried:", retried)
	return s.work(ctx, readPaymentFixed)
}

// work runs the workers until every job is accepted or dead, and prints where things stand.
// A service calls Work once, without UntilIdle, and with a context that a signal ends.
func (s *shop) work(ctx context.Context, read func([]byte) (payment, error)) error {
	handle := func(ctx context.Context, job oncelog.Job) error {
		p, err := read(job.Value)
		if err != nil {
			return oncelog.Reject(err) // Trying again would not help.
		}
		if err := s.mailer.send(ctx, job.ID, p.Customer, fmt.Sprintf("We have received %s cents.", p.Cents)); err != nil {
			return err
		}
		return s.store.Transact(ctx, func(tx *oncelog.Txn) error {
			tx.Append(s.sent, oncelog.Record{Key: job.Key, Value: []byte(job.ID)})
			tx.Accept(job)
			return nil
		})
	}
	for failures := 0; ; time.Sleep(10 * time.Millisecond) {
		if err := s.queue.Work(ctx, workers, handle, oncelog.UntilIdle(), oncelog.OnError(func(error) { failures++ })); err != nil {
			return err
		}
		info, err := s.store.DescribeQueue(ctx, "mail")
		if err != nil {
			return err
		}
		if info.Waiting+info.InFlight+info.Retrying > 0 {
			continue
		}
		notes := 0
		for _, err := range s.sent.Read(ctx) {
			if notes++; err != nil {
				return err
			}
		}
		fmt.Printf("failed attempts: %d, emails: %d, notes: %d, dead: %d\n", failures, s.mailer.count(), notes, info.Dead)
		return nil
	}
}

type payment struct {
	Customer string
	Cents    json.Number
}

// readPayment does not know that an amount can be an object.
func readPayment(event []byte) (p payment, err error) {
	if err := json.Unmarshal(event, &p); err != nil {
		return p, errors.New("its amount is not a number")
	}
	return p, nil
}

func readPaymentFixed(event []byte) (payment, error) {
	var split struct {
		Customer string
		Cents    struct{ Total json.Number }
	}
	if json.Unmarshal(event, &split) == nil {
		return payment{split.Customer, split.Cents.Total}, nil
	}
	return readPayment(event)
}

// deliverWebhooks is the payment provider. It delivers each of 20 events three times.
func deliverWebhooks(url string) error {
	for range 3 {
		for n := 1; n <= 20; n++ {
			cents := strconv.Itoa(100 * n)
			if n == 13 {
				cents = `{"total": 1300, "tip": 200}`
			}
			event := fmt.Sprintf(`{"id": "evt_%d", "customer": "customer-%d@example.com", "cents": %s}`, n, n%7, cents)
			res, err := http.Post(url, "application/json", strings.NewReader(event))
			if err != nil {
				return err
			}
			if res.Body.Close(); res.StatusCode != http.StatusOK {
				return fmt.Errorf("deliver %s: %s", event, res.Status)
			}
		}
	}
	fmt.Println("delivered 60 webhooks for 20 payments")
	return nil
}
