package client_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/client"
	"github.com/oncelog/oncelog/server"
)

func Example() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	// This stands in for `oncelog serve`.
	dir, err := os.MkdirTemp("", "oncelog")
	check(err)
	defer os.RemoveAll(dir)
	srv, err := server.Open(dir, server.Config{HTTP: "127.0.0.1:0"})
	check(err)
	defer srv.Close()

	ctx := context.Background()
	remote, err := client.Dial(srv.URL())
	check(err)
	defer remote.Close()
	orders, err := remote.EnsureTopic(ctx, "orders", oncelog.TopicOptions{DedupWindow: 24 * time.Hour})
	check(err)

	for range 2 {
		results, err := orders.Append(ctx, oncelog.Record{ID: "o-17", Value: []byte("two coffees")})
		check(err)
		fmt.Println("duplicate:", results[0].Duplicate)
	}
	for r, err := range orders.Read(ctx) {
		check(err)
		fmt.Printf("%d %s %s\n", r.Offset, r.ID, r.Value)
	}
	// Output:
	// duplicate: false
	// duplicate: true
	// 0 o-17 two coffees
}
