package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/oncelog/oncelog/cmd/oncelog/internal/demo"
	"github.com/oncelog/oncelog/server"
)

// devOptions are the flags of dev.
type devOptions struct {
	server.Config
	data  string
	demo  bool
	nodes int
}

func newDev(a *app) *cobra.Command {
	var o devOptions
	cmd := &cobra.Command{
		Use:     "dev",
		Short:   "Run a throwaway server or cluster to try things on",
		Long:    "Run a server on loopback until an interrupt. Unless --data is given, what it stored is then deleted.",
		Example: "  oncelog dev --demo\n  oncelog dev --nodes 3",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return o.run(cmd.Context(), a) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.IntVar(&o.nodes, "nodes", 1, "run a cluster of `N` nodes, each on the ports after the one before")
	flags.BoolVar(&o.demo, "demo", false, "run a synthetic stream of orders, so that the console has something to show")
	flags.StringVar(&o.data, "data", "", "keep everything in `DIR`, not in a temporary directory")
	flags.StringVar(&o.Kafka, "kafka", "127.0.0.1:9092", "listen for Kafka clients on `HOST:PORT`")
	flags.StringVar(&o.HTTP, "http", "127.0.0.1:9080", "serve the console, HTTP and gRPC on `HOST:PORT`")
	return cmd
}

func (o *devOptions) run(ctx context.Context, a *app) (err error) {
	if o.nodes < 1 || o.nodes > devNodesMax {
		return usagef("--nodes is from 1 to %d", devNodesMax)
	}
	if o.Logger, err = a.logger("warn", "text"); err != nil {
		return err
	}
	dir, fate := o.data, "kept"
	if dir == "" {
		if dir, err = os.MkdirTemp("", "oncelog-dev-"); err != nil {
			return err
		}
		fate = "deleted at exit"
		defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	}
	nodes, err := o.start(ctx, dir)
	defer func() { err = errors.Join(err, stopTogether(nodes)) }()
	if err != nil {
		return err
	}
	srv := nodes[0]
	var kafka []string
	for _, node := range nodes {
		kafka = append(kafka, node.KafkaAddr())
	}

	var background sync.WaitGroup
	defer background.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if o.demo {
		opened, err := demo.Open(ctx, srv.Store())
		if err != nil {
			return fmt.Errorf("start the demo: %w", err)
		}
		background.Go(func() { opened.Run(ctx, func(err error) { o.Logger.Warn("the demo was disturbed", "cause", err) }) })
	}
	a.notef("Console  %s\nKafka    %s\nData     %s (%s)\nStop with Ctrl-C.", srv.URL(), strings.Join(kafka, ","), dir, fate)
	for i, node := range nodes[1:] {
		background.Go(func() {
			select {
			case <-ctx.Done():
			case err := <-node.Failed():
				o.Logger.Warn("a node has stopped", "node", i+2, "cause", errors.Join(err, node.Close()))
			}
		})
	}
	select {
	case <-ctx.Done():
		return nil
	case err := <-srv.Failed():
		return err
	}
}
