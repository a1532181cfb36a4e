package oncelog_test

import (
	"context"
	"fmt"

	"github.com/oncelog/oncelog"
)

// Each order is invoiced exactly once, wherever the program is stopped: the invoices
// and the cursor's move are stored together.
func ExampleStore_Transact() {
	ctx := context.Background()
	store, cleanUp := exampleStore()
	defer cleanUp()
	orders := must(store.EnsureTopic(ctx, "orders", oncelog.TopicOptions{})).Partition(0)
	invoices := must(store.EnsureTopic(ctx, "invoices", oncelog.TopicOptions{}))
	must(orders.Append(ctx, oncelog.Record{Value: []byte("tea")}, oncelog.Record{Value: []byte("rice")}))

	billing := must(orders.Cursor(ctx, "billing"))
	next := must(billing.Next(ctx, 100))
	check(store.Transact(ctx, func(tx *oncelog.Txn) error {
		for _, order := range next {
			tx.Append(invoices, oncelog.Record{Value: fmt.Appendf(nil, "invoice for %s", order.Value)})
			tx.MarkDelete(billing, order.Offset)
		}
		return nil
	}))

	for invoice, err := range invoices.Read(ctx) {
		check(err)
		fmt.Println(string(invoice.Value))
	}
	fmt.Println("orders left:", must(billing.Backlog(ctx)).Records)
	// Output:
	// invoice for tea
	// invoice for rice
	// orders left: 0
}
