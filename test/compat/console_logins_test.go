package compat

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/oncelog/oncelog/internal/testkit/testrig"
)

const consolePassword = "correct horse"

// lockedServer starts a server with the admin root and the user guest, and returns it with a way to run commands as root.
func lockedServer(t *testing.T) (server *broker, asRoot func(command string)) {
	password := filepath.Join(t.TempDir(), "password")
	must(t, os.WriteFile(password, []byte(consolePassword), 0o600))
	server = private(t, "oncelog", func(c testrig.Cluster) {
		for _, user := range [][]string{{"root", "--admin"}, {"guest"}} {
			run(t, nil, append([]string{c[0].Argv[0], "user", "add", "--data", c[0].DataDir(), "--new-password-file", password}, user...)...)
		}
		c[0].Argv = append(c[0].Argv, "--auth")
	})
	return server, func(command string) {
		t.Helper()
		server.cli(nil, slices.Concat(strings.Fields(command), []string{"--user", "root", "--password-file", password})...)
	}
}

func (b *browser) logIn(user string) {
	b.t.Helper()
	b.fill("User", user)
	b.fill("Password", consolePassword+"\r")
	b.sees(user + " on node 1")
}

func TestConsoleOffersOnlyWhatIsAllowed(t *testing.T) {
	consoleTest(t)
	server, asRoot := lockedServer(t)
	asRoot("topic create payroll")
	asRoot("topic create notes")
	asRoot("cursor seek audit --topic notes --to earliest")
	login := kgo.SASL(scram.Auth{User: "root", Pass: consolePassword}.AsSha256Mechanism())
	server.beginWith(server.client(login, kgo.TransactionalID("till"), kgo.TransactionTimeout(10*time.Minute)), "payroll")
	b := openBrowser(t, server.nodes[0].URL())
	b.visit("transactions")
	b.fill("User", "guest")
	b.fill("Password", "wrong\r")
	b.sees("That did not work")
	b.inspect("login")
	b.logIn("guest")
	b.sees("Some transactions may be hidden", "No open transactions that you may see")
	b.lacks("No transaction is open", "Nodes")
	b.inspect("hidden")
	for page, text := range map[string]string{
		"": "No cursors that you may see", "topics": "No topics that you may see", "cursors": "No cursors that you may see", "ids": "No ID sets that you may see",
		"topics/payroll": "Not allowed", "topics/payroll/records": "Not allowed", "nodes": "Not allowed",
	} {
		b.visit(page)
		b.sees(text)
		b.lacks("Create topic", "Send a record", "Delete")
	}

	asRoot("acl add guest --allow describe --transactional-id till")
	asRoot("acl add guest --allow describe --group audit")
	asRoot("acl add guest --allow read,describe-configs --topic notes")
	for page, text := range map[string]string{"transactions": "till open", "cursors/audit": "Positions in notes", "topics/notes/settings": "retention.ms"} {
		b.visit(page)
		b.sees(text)
		b.lists("main button:not(th *)")
	}
	b.visit("transactions")
	asRoot("acl add guest --allow write --transactional-id till")
	b.press("Abort")
	b.press("Abort transaction")
	b.sees("Aborted till")
}

func TestConsoleTabsShowTheirRealUsers(t *testing.T) {
	consoleTest(t)
	one, asRoot := lockedServer(t)
	two, _ := lockedServer(t)
	asRoot("topic create payroll")
	first := openBrowser(t, one.nodes[0].URL())
	first.visit("topics")
	first.logIn("root")
	first.sees("payroll")

	elsewhere := first.another(two.nodes[0].URL())
	elsewhere.visit("topics")
	elsewhere.logIn("guest")
	first.visit("topics")
	first.sees("root on node 1", "payroll")

	second := first.another(first.url)
	second.visit("topics")
	second.press("Log out")
	first.sees("Log in to oncelog")
	second.logIn("guest")
	first.sees("guest on node 1", "No topics that you may see")
	first.lacks("payroll", "root")

	// A login that no page announces, and with no logout before it.
	evaluate[bool](second, `(body) => !!fetch("v1/login", {method: "POST", body: JSON.stringify(body)})`, map[string]string{"user": "root", "password": consolePassword})
	first.sees("root on node 1", "Another tab has logged in as root", "payroll")
	elsewhere.visit("topics")
	elsewhere.sees("guest on node 1")
}
