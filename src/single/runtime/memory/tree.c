// A treap: in order by key, and a heap by random priority, which keeps it shallow.
#include "single/runtime/memory/tree.h"

#include "base/arithmetic.h"

enum { LEFT, RIGHT };

static bool is_before(tree_key a, tree_key b)
{
    return a.major != b.major ? a.major < b.major : a.minor < b.minor;
}

static int64_t largest_in(const tree_node *node)
{
    return node ? node->largest : -1;
}

// Returns whether that changed it.
static bool find_largest(tree_node *node)
{
    const int64_t before = node->largest;
    node->largest = larger(
        node->size, larger(largest_in(node->children[LEFT]), largest_in(node->children[RIGHT])));
    return node->largest != before;
}

static tree_node **link_to(tree *set, const tree_node *node)
{
    tree_node *parent = node->parent;
    return parent ? &parent->children[parent->children[RIGHT] == node] : &set->root;
}

// The node and its parent change places, and keep their order.
static void rotate_up(tree *set, tree_node *node)
{
    tree_node *parent = node->parent;
    const int side = parent->children[RIGHT] == node;
    tree_node *between = node->children[!side];
    *link_to(set, parent) = node;
    node->parent = parent->parent;
    node->children[!side] = parent;
    parent->parent = node;
    parent->children[side] = between;
    if (between) {
        between->parent = parent;
    }
    node->largest = parent->largest;
    find_largest(parent);
}

void tree_insert(tree *set, tree_node *node, tree_key key, int64_t size)
{
    // Knuth's linear congruential generator. Comparisons heed its high bits, which are good.
    set->seed = set->seed * 6364136223846793005U + 1442695040888963407U;
    *node = (tree_node){.key = key, .size = size, .largest = size, .priority = set->seed};
    tree_node **link = &set->root;
    while (*link) {
        node->parent = *link;
        node->parent->largest = larger(node->parent->largest, size);
        link = &node->parent->children[!is_before(key, node->parent->key)];
    }
    *link = node;
    while (node->parent && node->parent->priority < node->priority) {
        rotate_up(set, node);
    }
}

void tree_remove(tree *set, tree_node *node)
{
    tree_node **children = node->children;
    while (children[LEFT] && children[RIGHT]) {
        rotate_up(set, children[children[LEFT]->priority < children[RIGHT]->priority]);
    }
    tree_node *heir = children[LEFT] ? children[LEFT] : children[RIGHT];
    *link_to(set, node) = heir;
    if (heir) {
        heir->parent = node->parent;
    }
    tree_node *above = node->parent;
    while (above && find_largest(above)) {
        above = above->parent;
    }
}

tree_node *tree_first_of_size(const tree *set, int64_t least)
{
    tree_node *node = set->root;
    while (node && node->largest >= least) {
        if (largest_in(node->children[LEFT]) >= least) {
            node = node->children[LEFT];
        } else if (node->size >= least) {
            return node;
        } else {
            node = node->children[RIGHT];
        }
    }
    return NULL;
}

tree_node *tree_last_up_to(const tree *set, tree_key key)
{
    tree_node *found = NULL;
    for (tree_node *node = set->root; node;) {
        const bool qualifies = !is_before(key, node->key);
        found = qualifies ? node : found;
        node = node->children[qualifies];
    }
    return found;
}

tree_node *tree_next(tree_node *node)
{
    if (node->children[RIGHT]) {
        node = node->children[RIGHT];
        while (node->children[LEFT]) {
            node = node->children[LEFT];
        }
        return node;
    }
    while (node->parent && node->parent->children[RIGHT] == node) {
        node = node->parent;
    }
    return node->parent;
}
