package main

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestTxnListAndAbort(t *testing.T) {
	c := newCLI(t)
	c.ok("topic", "create", "orders")
	producer, err := kgo.NewClient(kgo.SeedBrokers(c.srv.KafkaAddr()), kgo.TransactionalID("hung"), kgo.DefaultProduceTopic("orders"))
	if err != nil {
		t.Fatal(err)
	}
	defer producer.Close()
	if err := errors.Join(producer.BeginTransaction(), producer.ProduceSync(t.Context(), kgo.StringRecord("open")).FirstErr()); err != nil {
		t.Fatal(err)
	}
	c.stdin = "plain\n"
	c.ok("produce", "orders")
	c.prints("", "consume", "orders")
	c.prints("open\nplain\n", "consume", "orders", "--uncommitted")

	c.ok("txn", "abort", "hung", "--dry-run")
	c.said("would abort the transaction of hung (orders-0)")
	mentions(t, c.ok("txn", "list"), "hung Ongoing", "40s orders-0")
	c.ok("txn", "abort", "hung")
	c.prints("plain\n", "consume", "orders")
	if err := producer.EndTransaction(t.Context(), kgo.TryCommit); !errors.Is(err, kerr.ProducerFenced) {
		t.Errorf("its commit: %v", err)
	}
	if open := c.ok("txn", "list"); strings.Contains(open, "hung") {
		t.Errorf("still listed:\n%s", open)
	}
	mentions(t, c.ok("txn", "list", "--all"), "hung CompleteAbort")
	c.fails(1, "its state is CompleteAbort", "txn", "abort", "hung")
	c.fails(1, "does not exist", "txn", "abort", "other")
}

func TestAtomicAppendOverHTTP(t *testing.T) {
	c := newCLI(t)
	c.ok("topic", "create", "small", "--set", "max.message.bytes=200")
	post := func(second string) int {
		body := `{"appends": [{"topic": "a", "records": [{"value": "b25l"}]}, ` + second + `]}`
		res, err := http.Post(c.srv.URL()+"/oncelog.v1.TxnService/AppendAtomic", "application/json", strings.NewReader(body))
		if err != nil {
			t.Fatal(err)
		}
		res.Body.Close()
		return res.StatusCode
	}
	for _, refused := range []string{
		`{"topic": "small", "records": [{"value": "` + strings.Repeat("eHh4", 100) + `"}]}`,
		`{"topic": "small", "partition": -1, "records": [{"value": "dHdv"}]}`,
	} {
		if status := post(refused); status/100 != 4 {
			t.Errorf("status %d for %s", status, refused)
		}
	}
	if status := post(`{"topic": "small", "partition": 0, "records": [{"value": "dHdv"}]}`); status != http.StatusOK {
		t.Errorf("status %d", status)
	}
	c.prints("one\n", "consume", "a")
	c.prints("two\n", "consume", "small")
}
