// Webhook shows a provider's retries being stored once.
//
//	go run ./examples/webhook
//
// It plays all three parts: the server, a provider that delivers some events twice, and
// a reader. In real use the server is `oncelog serve`, and the provider is given the URL.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/client"
	"github.com/oncelog/oncelog/server"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "oncelog-webhook")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	srv, err := server.Open(dir, server.Config{HTTP: "127.0.0.1:0"})
	if err != nil {
		return err
	}
	defer srv.Close()
	remote, err := client.Dial(srv.URL())
	if err != nil {
		return err
	}
	defer remote.Close()

	// The window must outlast the provider's retries, which commonly go on for three days.
	payments, err := remote.EnsureTopic(ctx, "payments", oncelog.TopicOptions{DedupWindow: 7 * 24 * time.Hour})
	if err != nil {
		return err
	}
	url := srv.URL() + "/v1/topics/payments/records?format=raw&id_field=id&key_field=data.customer"
	for _, event := range []string{
		`{"id": "evt_1", "data": {"customer": "ann", "cents": 1250}}`,
		`{"id": "evt_2", "data": {"customer": "bo", "cents": 400}}`,
		`{"id": "evt_1", "data": {"customer": "ann", "cents": 1250}}`, // The provider never saw the first answer.
	} {
		if err := deliver(url, event); err != nil {
			return err
		}
	}
	for r, err := range payments.Read(ctx) {
		if err != nil {
			return err
		}
		fmt.Printf("stored %s for %s: %s\n", r.ID, r.Key, r.Value)
	}
	return nil
}

// deliver is the provider. The 200 comes only once the event is on disk.
func deliver(url, event string) error {
	res, err := http.Post(url, "application/json", strings.NewReader(event))
	if err != nil {
		return err
	}
	defer res.Body.Close()
	answer, err := io.ReadAll(res.Body)
	if err != nil || res.StatusCode != http.StatusOK {
		return errors.Join(err, fmt.Errorf("%s: %s", res.Status, answer))
	}
	fmt.Printf("delivered: %s", answer)
	return nil
}
