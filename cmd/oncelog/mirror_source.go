package main

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/oncelog/oncelog/internal/mirror/clientconfig"
)

// sourceFlags say how to reach a mirror's source, and how fast to copy it. None takes a secret, which a list of processes would show.
type sourceFlags struct {
	from         []string
	clientConfig string
	throttle     int64

	tls                           bool
	caFile, certFile, keyFile     string
	user, passwordFile, mechanism string
}

func (f *sourceFlags) define(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVar(&f.from, "from", nil, "the source's brokers, as `HOST:PORT` with commas between")
	flags.StringVar(&f.clientConfig, "client-config", "", "a Kafka client's properties `FILE`, for TLS and SASL, in place of the --source flags")
	flags.BoolVar(&f.tls, "source-tls", false, "reach the source over TLS")
	flags.StringVar(&f.caFile, "source-tls-ca", "", "use TLS, and trust the certificates in this PEM `FILE`")
	flags.StringVar(&f.certFile, "source-tls-client-cert", "", "use TLS, and log in to the source with the PEM certificate in `FILE`")
	flags.StringVar(&f.keyFile, "source-tls-client-key", "", "the `FILE` with that certificate's key")
	flags.StringVar(&f.user, "source-user", "", "log in to the source under this `NAME`")
	flags.StringVar(&f.passwordFile, "source-password-file", "", "read that user's password from `FILE`")
	flags.StringVar(&f.mechanism, "source-mechanism", "", "the SASL mechanism's `NAME`: SCRAM-SHA-512, which is the default, SCRAM-SHA-256 or PLAIN")
	sizeFlag(flags, &f.throttle, "throttle", "the most that each node fetches in a second, such as 50MiB; 0 is no limit")
}

func (f *sourceFlags) brokers() []string { return clientconfig.Brokers(strings.Join(f.from, ",")) }

// load returns the brokers that --client-config names, and the client's properties. Those are nil if no flag gives any.
func (f *sourceFlags) load() (brokers []string, client map[string]string, err error) {
	secure, login := f.tls || f.caFile+f.certFile+f.keyFile != "", f.user+f.passwordFile+f.mechanism != ""
	switch {
	case f.clientConfig != "" && (secure || login):
		return nil, nil, usagef("give --client-config or the --source flags, not both")
	case f.clientConfig != "":
		return clientconfig.Load(f.clientConfig)
	case login && (f.user == "" || f.passwordFile == ""):
		return nil, nil, usagef("a login needs both --source-user and --source-password-file")
	case (f.certFile == "") != (f.keyFile == ""):
		return nil, nil, usagef("--source-tls-client-cert and --source-tls-client-key go together")
	case !secure && !login:
		return nil, nil, nil
	}
	protocol := map[bool]string{true: "SSL", false: "PLAINTEXT"}[secure]
	given := map[string]string{"ssl.ca.location": f.caFile, "ssl.certificate.location": f.certFile, "ssl.key.location": f.keyFile}
	if login {
		protocol, given["sasl.username"], given["sasl.mechanism"] = "SASL_"+protocol, f.user, cmp.Or(f.mechanism, clientconfig.Scram512)
		if given["sasl.password"], err = readPassword(f.passwordFile); err != nil {
			return nil, nil, err
		}
	}
	given["security.protocol"] = protocol
	client, err = clientconfig.Inline(given)
	return nil, client, err
}
