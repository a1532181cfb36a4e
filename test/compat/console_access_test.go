package compat

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

func TestConsoleManagesUsersAndACLs(t *testing.T) {
	consoleTest(t)
	server, asRoot := lockedServer(t)
	asRoot("topic create orders-eu")
	asRoot("topic create payroll")
	b, other := openBrowser(t, server.nodes[0].URL()), openBrowser(t, server.nodes[0].URL())
	b.visit("access")
	b.logIn("root")
	b.sees("root (you) the only admin")
	b.lists("td button", "New password", "Delete", "New password")

	b.press("Add user")
	b.fill("Name", "guest")
	b.fill("Password", "another")
	b.fill("Repeat it", "an other\r")
	b.sees("The two passwords differ")
	b.fill("Repeat it", "another\r")
	b.sees("There is a user guest already")
	b.inspect("add-user")
	b.fill("Name", "shop")
	b.fill("Repeat it", "another\r")
	b.press("New password for shop")
	b.fill("Password", consolePassword)
	b.fill("Repeat it", consolePassword+"\r")
	b.sees("shop has a new password")
	other.visit("topics")
	other.logIn("shop")
	other.sees("No topics that you may see")
	other.lacks("Access", "Mirrors")

	b.press("ACLs")
	b.press("Add ACLs")
	b.fill("User", "shop")
	b.fill("Name", "orders*\r")
	b.sees("Choose at least one operation")
	b.fill("read", " ")
	b.fill("write", " ")
	b.inspect("add-acl")
	b.press("Add")
	b.sees("shop allow read each topic that starts with orders", "shop allow write")
	other.sees("orders-eu")
	other.lacks("payroll")

	b.press("Add ACLs")
	b.fill("User", trapText)
	b.fill("Effect", "D")
	b.fill("Name", "*")
	b.fill("all", " ")
	b.fill("Only from", "127.0.0.1\r")
	b.sees(trapText + " has no password here deny all every topic 127.0.0.1")
	b.tookNoMarkup()
	b.inspect("acls")
	b.press("Remove Allow shop write")
	b.press("Remove ACL")
	b.lacks("shop allow write")
	b.sees("shop allow read")

	b.press("Users")
	b.sees("shop user")
	b.inspect("users")
	b.press("Delete shop")
	b.sees("1 ACL will be deleted too")
	asRoot("acl add shop --deny read --topic payroll")
	b.press("Delete user")
	b.sees("so nothing was done", "2 ACLs will be deleted too", "Deny shop read on topic payroll")
	b.inspect("delete-user")
	b.press("Delete user")
	b.sees("Deleted shop")
	other.sees("Log in to oncelog")
}

func TestConsoleManagesQuotas(t *testing.T) {
	consoleTest(t)
	server := private(t, "oncelog")
	b := openBrowser(t, server.nodes[0].URL())
	b.visit("access")
	b.sees("not enforced", "No users yet")
	b.press("Quotas")
	b.sees("No quotas")
	server.cli(nil, "quota", "set", "client-id=importer", "producer_byte_rate=1000001", "request_percentage=50")
	b.press("Add quota")
	b.fill("Client ID", "importer")
	b.fill("Writes", "fast\r")
	b.sees("fast is not a size")
	b.fill("Writes", "1.5 MiB\r")
	b.sees("exists already")
	b.inspect("add-quota")
	b.fill("User", "*")
	b.press("Add")
	b.sees("each user importer 1.5 MiB/s – –", "all users together importer 977 KiB/s – 50%")
	b.inspect("quotas")

	b.press("Change client ID importer")
	b.fill("Reads", "2MB")
	b.fill("Request time", "\b\r")
	b.sees("Changed the quota")
	b.lacks("50%")
	b.press("Remove each user")
	b.press("Remove quota")
	b.lacks("each user importer")
	const want = `{"quotas":[{"entity":{"clientId":"importer"},"values":{"consumer_byte_rate":2000000,"producer_byte_rate":1000001}}]}`
	if got := evaluate[string](b, `(text) => JSON.stringify(JSON.parse(text))`, server.listQuotas()); got != want {
		t.Errorf("the server has %s", got)
	}

	b.press("Remove client ID importer")
	server.cli(nil, "quota", "set", "client-id=importer", "producer_byte_rate=5")
	b.press("Remove quota")
	b.sees("has changed meanwhile", "5 B/s")
}

func (b *broker) listQuotas() string {
	_, answer := b.post("/oncelog.v1.QuotaService/ListQuotas", struct{}{})
	return string(answer)
}

func TestConsoleLetsAnOnlookerChangeNothing(t *testing.T) {
	consoleTest(t)
	server, asRoot := lockedServer(t)
	source := shared(t)
	asRoot("mirror create east --from " + source.bootstrap() + " --topics " + source.topic(1))
	asRoot("topic create payments --set dedup.window.ms=7d")
	login := kgo.SASL(scram.Auth{User: "root", Pass: consolePassword}.AsSha256Mechanism())
	must(t, server.client(login).ProduceSync(server.ctx(), &kgo.Record{Topic: "payments", Value: []byte("private")}).FirstErr())
	asRoot("queue alter mail --set share.delivery.count.limit=2 --set share.retry.backoff.ms=0")
	for range 2 {
		asRoot("consume payments --queue mail --exec false")
	}
	asRoot("quota set user=shop producer_byte_rate=1MiB")
	b := openBrowser(t, server.nodes[0].URL())
	b.visit("queues")
	b.logIn("guest")
	b.sees("No queues that you may see")
	for _, page := range []string{"queues/mail", "mirrors", "mirrors/east", "access", "access/acls", "access/quotas", "topics/payments/ids", "topics/payments/records/0/0"} {
		b.goTo(page)
		b.sees("Not allowed")
		b.lists("main button:not(th *)")
	}

	asRoot("acl add guest --allow describe --topic payments --group mail")
	b.goTo("queues/mail")
	b.sees("Dead 1", "Dead records in payments They are hidden")
	b.lacks("private")
	b.goTo("topics/payments/ids")
	b.sees("Window hidden", "Refused appends They are hidden", "Looking IDs up needs the right")
	asRoot("acl add guest --allow describe,describe-configs --cluster")
	b.sees("Mirrors Access")
	for page, text := range map[string]string{
		"queues/mail": "Settings They are hidden", "mirrors/east": "What is not copied is hidden",
		"access": "the only admin", "access/acls": "guest allow describe", "access/quotas": "1.0 MiB/s",
	} {
		b.goTo(page)
		b.sees(text)
		b.lists("main button:not(th *)")
	}
}
