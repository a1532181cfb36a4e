package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/server"
)

// serveOptions are the flags of serve.
type serveOptions struct {
	server.Config
	data, sync, configFile, cluster string
	logLevel, logFormat             string
	set                             []string
}

func newServe(a *app) *cobra.Command {
	var o serveOptions
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run a server",
		Long: `Run a server until SIGTERM or an interrupt, then finish the requests under way and exit 0.

--set and --config take Kafka's names for broker settings. A topic setting given there is
the default for all topics. A flag wins over its variable, and --set over --config.`,
		Example: `  oncelog serve --data /var/lib/oncelog --set num.partitions=6 --set dedup.window.ms=7d
  oncelog serve --node-id 1 --peer a:9093 --cluster 1=a:9093,2=b:9093,3=c:9093`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := o.complete(a); err != nil {
				return err
			}
			o.AuthOff = cmd.Flags().Changed("auth") && !o.Auth
			tuneRuntime()
			return serve(cmd.Context(), o.data, o.Config)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&o.data, "data", "./oncelog-data", "keep everything in `DIR`")
	flags.StringVar(&o.Kafka, "kafka", "127.0.0.1:9092", "listen for Kafka clients on `HOST:PORT`")
	flags.StringVar(&o.HTTP, "http", "127.0.0.1:9080", "listen for HTTP and gRPC on `HOST:PORT`")
	flags.StringVar(&o.Advertise, "advertise", "", "tell Kafka clients to use `HOST[:PORT]`, not the address that they connected to")
	flags.StringVar(&o.sync, "sync", "always", "`WHEN` to sync before acknowledging: always or never")
	sizeFlag(flags, &o.MaxDiskBytes, "max-disk", "refuse appends once the data takes this much, such as 50GiB")
	flags.StringVar(&o.configFile, "config", "", "read settings from a properties `FILE`")
	flags.StringArrayVar(&o.set, "set", nil, "give a setting as `NAME=VALUE`; may be repeated")
	flags.StringVar(&o.TLSCertFile, "tls-cert", "", "serve TLS with the PEM certificate in `FILE`")
	flags.StringVar(&o.TLSKeyFile, "tls-key", "", "the `FILE` with the certificate's key")
	flags.StringVar(&o.TLSPeerCAFile, "tls-peer-ca", "", "take as nodes those with a certificate from the authority in `FILE`")
	flags.BoolVar(&o.Auth, "auth", false, "make clients log in, and deny what no ACL allows; only --auth=false turns it off again")
	flags.BoolVar(&o.Insecure, "insecure", false, "allow listening beyond loopback without --auth, and for peers without TLS")
	flags.StringSliceVar(&o.AllowedHosts, "allow-host", nil, "without --auth, also answer HTTP requests for the host `NAME`; may be repeated")
	flags.Int32Var(&o.NodeID, "node-id", 0, "this node's number `N` in a cluster")
	flags.StringVar(&o.Peer, "peer", "", "listen for other nodes on `HOST:PORT`")
	flags.StringVar(&o.cluster, "cluster", "", "the first members of a new cluster, as `1=HOST:PORT,2=...`")
	flags.StringVar(&o.Join, "join", "", "join the cluster of the member with this peer `HOST:PORT`")
	flags.BoolVar(&o.ReadOnly, "read-only", false, "join as a node that serves reads and never votes")
	flags.StringVar(&o.Rack, "rack", "", "the `NAME` of this node's failure domain")
	flags.StringVar(&o.logLevel, "log-level", "info", "log from this `LEVEL` up: debug, info, warn or error")
	flags.StringVar(&o.logFormat, "log-format", "text", "log in this `FORMAT`: text or json")
	flags.VisitAll(func(flag *pflag.Flag) { fromEnvironment(flags, flag.Name) })
	return cmd
}

// complete fills in the parts of the Config that are not flags as they stand.
func (o *serveOptions) complete(a *app) (err error) {
	if o.sync != "always" && o.sync != "never" {
		return usagef("--sync is always or never, not %q", o.sync)
	}
	o.SyncNever = o.sync == "never"
	if (o.TLSCertFile == "") != (o.TLSKeyFile == "") {
		return usagef("--tls-cert and --tls-key go together")
	}
	if o.Cluster, err = parseMembers(o.cluster); err != nil {
		return err
	}
	if o.Logger, err = a.logger(o.logLevel, o.logFormat); err != nil {
		return err
	}
	inherited := len(strings.Fields(a.getenv("ONCELOG_SET"))) // These come first in o.set.
	variable, variableErr := parseSettings(o.set[:inherited])
	flags, err := parseSettings(o.set[inherited:])
	if err = cmp.Or(variableErr, err); err != nil {
		return err
	}
	given := settings.Overlay(variable, flags)
	if _, err := settings.ParseBroker(given); err != nil && o.configFile == "" {
		return usagef("--set: %w", err)
	}
	o.Settings = map[string]string{}
	if o.configFile != "" {
		text, err := os.ReadFile(o.configFile)
		if err != nil {
			return fmt.Errorf("--config: %w", err)
		}
		if o.Settings, err = parseProperties(string(text)); err != nil {
			return fmt.Errorf("%s: %w", o.configFile, err)
		}
	}
	o.Settings = settings.Overlay(o.Settings, given)
	return nil
}

func (a *app) logger(level, format string) (*slog.Logger, error) {
	var least slog.Level
	if least.UnmarshalText([]byte(level)) != nil {
		return nil, usagef("--log-level is debug, info, warn or error, not %q", level)
	}
	options := &slog.HandlerOptions{Level: least}
	switch format {
	case "text":
		return slog.New(slog.NewTextHandler(a.stderr, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(a.stderr, options)), nil
	}
	return nil, usagef("--log-format is text or json, not %q", format)
}

func parseMembers(list string) (map[int32]string, error) {
	if list == "" {
		return nil, nil
	}
	members := map[int32]string{}
	for member := range strings.SplitSeq(list, ",") {
		number, address, _ := strings.Cut(strings.TrimSpace(member), "=")
		id, err := strconv.ParseUint(number, 10, 31)
		if err != nil || id == 0 || address == "" {
			return nil, usagef("--cluster: write %q as NODE=HOST:PORT, with nodes numbered from 1", member)
		}
		if members[int32(id)] != "" {
			return nil, usagef("--cluster: node %d is listed twice", id)
		}
		members[int32(id)] = address
	}
	return members, nil
}

// serve runs a server until ctx ends or the server fails.
func serve(ctx context.Context, dir string, config server.Config) error {
	srv, err := server.OpenContext(ctx, dir, config)
	if errors.Is(err, context.Canceled) {
		return nil
	} else if err != nil {
		return err
	}
	config.Logger.Info("serving", "kafka", srv.KafkaAddr(), "http", srv.URL(), "data", dir, "version", buildVersion())
	select {
	case <-ctx.Done():
		config.Logger.Info("stopping")
	case err = <-srv.Failed():
	}
	return errors.Join(err, srv.Close())
}
